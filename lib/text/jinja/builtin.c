/* Finding builtins, and matching arguments to their parameters. */
#include "lib/text/jinja/builtin.h"

const struct builtin *jinja_find_builtin(const struct builtin *table, struct text name) {
    for (; table->name; table++)
        if (*table->name == text_at(name, 0) && text_is(name, table->name))
            return table;
    return NULL;
}

const struct builtin *jinja_find_filter(struct text name) {
    const struct builtin *filter = jinja_find_builtin(jinja_scalar_filters, name);
    return filter ? filter : jinja_find_builtin(jinja_sequence_filters, name);
}

const struct builtin *jinja_need_filter(struct run *run, struct text name) {
    const struct builtin *filter = jinja_find_filter(name);
    if (!filter)
        jinja_refuse(run, "the filter '%.*s'", TEXT_SHOWN(name));
    return filter;
}

const struct builtin *jinja_need_test(struct run *run, struct text name) {
    const struct builtin *test = jinja_find_builtin(jinja_tests, name);
    if (!test)
        jinja_refuse(run, "the test '%.*s'", TEXT_SHOWN(name));
    return test;
}

struct value jinja_bind(struct run *run, const struct builtin *method, struct value self) {
    struct value *bound = jinja_alloc(run, sizeof *bound);
    *bound = self;
    return (struct value){TYPE_FUNCTION, .function = {method, bound}};
}

static void match_arguments(struct run *run, const struct builtin *builtin, struct call *call) {
    const struct args *args = call->args;
    int used = 0;
    run_steps(run, args->named.keys.count);
    for (int i = 0; i < MAX_PARAMS && builtin->params[i]; i++) {
        if (i < args->positional.count)
            call->arg[i] = list_at(args->positional, i);
        for (int k = 0; i >= args->positional.count && k < args->named.keys.count; k++)
            if (text_is(list_at(args->named.keys, k).text, builtin->params[i]))
                call->arg[i] = list_at(args->named.values, k);
        if (call->arg[i].type != TYPE_ABSENT)
            used++;
        else if (i < builtin->required)
            jinja_fail(run, "'%s' lacks an argument", builtin->name);
    }
    if (!builtin->variadic && used < args->positional.count + args->named.keys.count)
        jinja_fail(run, "'%s' got an argument that it does not take", builtin->name);
}

struct value jinja_call_builtin(struct run *run, const struct builtin *builtin, struct value self,
                                const struct args *args) {
    if (!builtin->function)
        jinja_refuse(run, "calling '%s'", builtin->name);
    struct call call = {.self = self, .args = args, .variant = builtin->variant};
    match_arguments(run, builtin, &call);
    run_enter(run);
    struct value result = builtin->function(run, &call);
    run_leave(run);
    result.safe |= builtin->keeps_safe && self.safe && result.type == TYPE_STRING;
    return result;
}
