/* `for`, and its `loop` variable. */
#include "lib/text/jinja/builtin.h"
#include "lib/text/jinja/eval.h"

struct loop {
    struct list items;    /* those that are known to pass the filter */
    struct list untested; /* those that the filter has yet to see */
    struct scope *filter;
    int index; /* in `items` */
};

/* Whether there is an item at `index`. As in Jinja the filter runs no sooner than it must, because
 * it may read a namespace that the body changes. */
static bool reaches(struct run *run, struct loop *loop, int index) {
    while (index >= loop->items.count && loop->untested.count) {
        const struct node *filter = loop->filter->node;
        struct value item = list_at(loop->untested, 0);
        loop->untested = list_from(loop->untested, 1);
        jinja_assign(run, loop->filter, filter->params, item);
        if (jinja_truth(jinja_eval(run, loop->filter, filter->body)))
            jinja_push(run, &loop->items, item);
        run->escapes++;
    }
    return index >= 0 && index < loop->items.count;
}

static int loop_length(struct run *run, struct loop *loop) {
    reaches(run, loop, INT32_MAX);
    return loop->items.count;
}

static struct value cycle(struct run *run, const struct call *call) {
    struct list choices = call->args->positional;
    if (!choices.count || call->args->named.keys.count)
        jinja_fail(run, "'cycle' takes one or more positional arguments");
    return list_at(choices, call->self.loop->index % choices.count);
}

static const struct builtin loop_methods[] = {
    {"cycle", cycle, .variadic = true},
    {.name = "changed"},
    {0},
};

struct value jinja_loop_attribute(struct run *run, struct loop *loop, struct text name) {
    int index = loop->index;
    if (text_is(name, "index0") || text_is(name, "index"))
        return value_int(index + text_is(name, "index"));
    if (text_is(name, "first"))
        return value_bool(index == 0);
    if (text_is(name, "last"))
        return value_bool(!reaches(run, loop, index + 1));
    if (text_is(name, "previtem") || text_is(name, "nextitem")) {
        index += text_is(name, "nextitem") ? 1 : -1;
        return reaches(run, loop, index) ? list_at(loop->items, index) : VALUE_ABSENT;
    }
    if (text_is(name, "length"))
        return value_int(loop_length(run, loop));
    if (text_is(name, "revindex0") || text_is(name, "revindex"))
        return value_int(loop_length(run, loop) - index - text_is(name, "revindex0"));
    if (text_is(name, "depth0") || text_is(name, "depth"))
        return value_int(text_is(name, "depth"));
    const struct builtin *method = jinja_find_builtin(loop_methods, name);
    return method ? jinja_bind(run, method, (struct value){TYPE_LOOP, .loop = loop}) : VALUE_ABSENT;
}

/* Runs the body for the current item, and frees what that allocated unless some of it lives on. */
static enum flow iterate(struct run *run, struct loop *loop, struct scope *scope,
                         struct text *out) {
    struct arena mark = run->arena;
    size_t escapes = run->escapes;
    const struct text_store *output = out->store;
    const struct node *target = scope->node->params;
    jinja_assign(run, scope, target, list_at(loop->items, loop->index));
    jinja_assign(run, scope, target->next, (struct value){TYPE_LOOP, .loop = loop});
    enum flow flow = jinja_execute(run, scope, scope->node->body, out);
    jinja_reset_scope(run, scope);
    if (run->escapes == escapes && out->store == output)
        arena_rewind(&run->arena, mark);
    return flow;
}

enum flow jinja_execute_for(struct run *run, struct scope *scope, const struct node *node,
                            struct text *out) {
    struct value source = jinja_eval(run, scope, node->source);
    struct list items = jinja_items(run, source);
    struct loop *loop = jinja_alloc(run, sizeof *loop);
    if (node->filter)
        *loop = (struct loop){.untested = items, jinja_new_scope(run, node->filter, scope)};
    else
        *loop = (struct loop){.items = items};

    struct scope *inner = jinja_new_scope(run, node->inner, scope);
    bool completed = false; /* Jinja runs `else` unless some iteration reached the body's end */
    for (int i = 0; reaches(run, loop, i); i++) {
        loop->index = i;
        enum flow flow = iterate(run, loop, inner, out);
        completed |= flow == FLOW_ON;
        if (flow == FLOW_BREAK) {
            jinja_unread(source, node->filter ? loop->untested : list_from(items, i + 1));
            break;
        }
    }
    if (completed || !node->fallback)
        return FLOW_ON;
    return jinja_execute(run, jinja_new_scope(run, node->fallback, scope), node->fallback->body,
                         out);
}
