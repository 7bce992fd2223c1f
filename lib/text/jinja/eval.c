/* Expressions and calls. */
#include "lib/text/jinja/eval.h"

#include "lib/text/jinja/builtin.h"

static struct list eval_items(struct run *run, struct scope *scope, const struct node *item) {
    struct list items = {0};
    for (; item && item->kind != NODE_NAMED; item = item->next)
        jinja_push(run, &items, jinja_eval(run, scope, item));
    return items;
}

static struct value eval_dict(struct run *run, struct scope *scope, const struct node *node) {
    struct list items = eval_items(run, scope, node->items);
    struct value dict = jinja_new_dict(run);
    for (int i = 0; i < items.count; i += 2)
        jinja_dict_put(run, dict.dict, list_at(items, i), list_at(items, i + 1));
    return dict;
}

static struct args eval_args(struct run *run, struct scope *scope, const struct node *arg) {
    struct args args = {.positional = eval_items(run, scope, arg)};
    for (; arg; arg = arg->next) {
        if (arg->kind != NODE_NAMED)
            continue;
        if (jinja_dict_get(run, &args.named, value_string(arg->name)).type != TYPE_ABSENT)
            jinja_fail(run, "the argument '%.*s' is repeated", TEXT_SHOWN(arg->name));
        jinja_dict_put(run, &args.named, value_string(arg->name),
                       jinja_eval(run, scope, arg->subject));
    }
    return args;
}

/* Absent if the call leaves out `param`, the macro's parameter number `index`. */
static struct value argument_for(struct run *run, const struct args *args, const struct node *param,
                                 int index) {
    if (index < args->positional.count)
        return list_at(args->positional, index);
    return jinja_dict_get(run, &args->named, value_string(param->name));
}

static struct value call_macro(struct run *run, struct value macro, const struct args *args) {
    const struct node *definition = macro.macro.node->subject, *param;
    struct scope *scope = jinja_new_scope(run, definition, macro.macro.scope);
    int used = 0, index;
    for (param = definition->params, index = 0; param; param = param->next, index++) {
        struct value given = argument_for(run, args, param, index);
        used += given.type != TYPE_ABSENT;
        jinja_assign(run, scope, param, value_or(given, value_undefined(param->name)));
    }
    if (used < args->positional.count + args->named.keys.count)
        jinja_fail(run, "the macro '%.*s' got an argument that it does not take",
                   TEXT_SHOWN(macro.macro.node->name));
    /* Defaults come last, since they can read the other parameters. */
    for (param = definition->params, index = 0; param; param = param->next, index++)
        if (param->subject && argument_for(run, args, param, index).type == TYPE_ABSENT)
            jinja_assign(run, scope, param, jinja_eval(run, scope, param->subject));
    return value_string(jinja_capture(run, scope));
}

/* A call, a filter or a test. */
static struct value eval_call(struct run *run, struct scope *scope, const struct node *node) {
    struct value subject = jinja_eval(run, scope, node->subject);
    struct args args = eval_args(run, scope, node->args);
    if (node->kind != NODE_CALL) {
        const struct builtin *builtin = node->builtin;
        if (!builtin)
            builtin =
                (node->kind == NODE_TEST ? jinja_need_test : jinja_need_filter)(run, node->name);
        return jinja_call_builtin(run, builtin, subject, &args);
    }
    if (subject.type == TYPE_MACRO)
        return call_macro(run, subject, &args);
    if (subject.type != TYPE_FUNCTION)
        jinja_fail_type(run, "call", subject);
    const struct value *self = subject.function.self;
    return jinja_call_builtin(run, subject.function.builtin, self ? *self : VALUE_ABSENT, &args);
}

static struct value eval_slice(struct run *run, struct scope *scope, const struct node *node) {
    struct value subject = jinja_eval(run, scope, node->subject);
    struct list bounds = eval_items(run, scope, node->args);
    return jinja_slice(run, subject, list_at(bounds, 0), list_at(bounds, 1), list_at(bounds, 2));
}

static struct value eval_compare(struct run *run, struct scope *scope, const struct node *node) {
    struct value left = jinja_eval(run, scope, node->subject);
    for (const struct node *operand = node->args; operand; operand = operand->next) {
        struct value right = jinja_eval(run, scope, operand->subject);
        if (!jinja_compare(run, operand->op, left, right))
            return value_bool(false);
        left = right;
    }
    return value_bool(true);
}

/* The nodes that begin by evaluating their first part, which gave `first`. */
static struct value eval_operator(struct run *run, struct scope *scope, const struct node *node,
                                  struct value first) {
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return jinja_attribute(run, first, node->name);
    case NODE_ITEM:
        return jinja_item(run, first, jinja_eval(run, scope, node->args));
    case NODE_NOT:
        return value_bool(!jinja_truth(first));
    case NODE_SIGN:
        jinja_need_real(run, first);
        return jinja_calculate(run, OP_MULTIPLY, first, node->value);
    case NODE_AND:
        return jinja_truth(first) ? jinja_eval(run, scope, node->right) : first;
    case NODE_OR:
        return jinja_truth(first) ? first : jinja_eval(run, scope, node->right);
    case NODE_CONDITIONAL:
        return jinja_eval(run, scope, jinja_truth(first) ? node->then : node->otherwise);
    default:
        return jinja_calculate(run, node->op, first, jinja_eval(run, scope, node->right));
    }
}

static struct value eval_node(struct run *run, struct scope *scope, const struct node *node) {
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->value;
    case NODE_NAME:
        return *scope_slot(scope, node->symbol);
    case NODE_LIST:
        return value_list(TYPE_LIST, eval_items(run, scope, node->items));
    case NODE_TUPLE:
        return value_list(TYPE_TUPLE, eval_items(run, scope, node->items));
    case NODE_DICT:
        return eval_dict(run, scope, node);
    case NODE_SLICE:
        return eval_slice(run, scope, node);
    case NODE_CALL:
    case NODE_FILTER:
    case NODE_TEST:
        return eval_call(run, scope, node);
    case NODE_COMPARE:
        return eval_compare(run, scope, node);
    case NODE_CAPTURE:
        return value_string(jinja_capture(run, jinja_new_scope(run, node->subject, scope)));
    case NODE_MACRO:
        return (struct value){TYPE_MACRO, .macro = {node, scope}};
    default:
        return eval_operator(run, scope, node, jinja_eval(run, scope, node->parts[0]));
    }
}

struct value jinja_eval(struct run *run, struct scope *scope, const struct node *node) {
    int line = run->line;
    run->line = node->line;
    run_enter(run);
    struct value value = eval_node(run, scope, node);
    run_leave(run);
    run->line = line;
    return value;
}
