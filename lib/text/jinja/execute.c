/* Scopes and statements. */
#include "lib/text/jinja/builtin.h"
#include "lib/text/jinja/eval.h"

static struct value first_value(struct run *run, struct scope *scope, const struct symbol *symbol) {
    if (symbol->outer)
        return *scope_slot(scope, symbol->outer);
    if (!symbol->global)
        return value_undefined(symbol->name);
    struct value variable = jinja_dict_get(run, run->variables, value_string(symbol->name));
    if (variable.type != TYPE_ABSENT)
        return variable;
    const struct builtin *function = jinja_find_builtin(jinja_functions, symbol->name);
    return function ? (struct value){TYPE_FUNCTION, .function = {function, NULL}}
                    : value_undefined(symbol->name);
}

void jinja_reset_scope(struct run *run, struct scope *scope) {
    run_steps(run, 1 + scope->node->slot_count);
    for (const struct symbol *symbol = scope->node->symbols; symbol; symbol = symbol->next)
        scope->slots[symbol->slot] = first_value(run, scope, symbol);
}

struct scope *jinja_new_scope(struct run *run, const struct node *node, struct scope *parent) {
    struct scope *scope = jinja_alloc(run, sizeof *scope + node->slot_count * sizeof *scope->slots);
    *scope = (struct scope){node, parent};
    jinja_reset_scope(run, scope);
    return scope;
}

void jinja_assign(struct run *run, struct scope *scope, const struct node *target,
                  struct value value) {
    run_steps(run, 1);
    if (target->kind == NODE_TARGET) {
        *scope_slot(scope, target->symbol) = value;
    } else if (target->kind == NODE_ATTRIBUTE) {
        jinja_set_attribute(run, jinja_eval(run, scope, target->subject),
                            value_string(target->name), value);
    } else {
        struct list items = jinja_unpack(run, value, node_count(target->items));
        int i = 0;
        for (const struct node *part = target->items; part; part = part->next)
            jinja_assign(run, scope, part, list_at(items, i++));
    }
}

static enum flow execute_with(struct run *run, struct scope *scope, const struct node *node,
                              struct text *out) {
    struct scope *inner = jinja_new_scope(run, node->inner, scope);
    for (const struct node *param = node->inner->params, *value = node->source; param;
         param = param->next, value = value->next)
        jinja_assign(run, inner, param, jinja_eval(run, scope, value));
    return jinja_execute(run, inner, node->inner->body, out);
}

static enum flow execute_one(struct run *run, struct scope *scope, const struct node *node,
                             struct text *out) {
    switch (node->kind) {
    case NODE_PRINT:
        jinja_append(run, out, jinja_str(run, jinja_eval(run, scope, node->subject)));
        return FLOW_ON;
    case NODE_SET:
        jinja_assign(run, scope, node->target, jinja_eval(run, scope, node->source));
        return FLOW_ON;
    case NODE_IF: {
        bool holds = jinja_truth(jinja_eval(run, scope, node->test));
        return jinja_execute(run, scope, holds ? node->then : node->otherwise, out);
    }
    case NODE_FOR:
        return jinja_execute_for(run, scope, node, out);
    case NODE_WITH:
        return execute_with(run, scope, node, out);
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

enum flow jinja_execute(struct run *run, struct scope *scope, const struct node *statements,
                        struct text *out) {
    enum flow flow = FLOW_ON;
    run_enter(run);
    for (const struct node *node = statements; node && flow == FLOW_ON; node = node->next) {
        run->line = node->line;
        flow = execute_one(run, scope, node, out);
    }
    run_leave(run);
    return flow;
}

struct text jinja_capture(struct run *run, struct scope *scope) {
    struct text out = {0};
    jinja_execute(run, scope, scope->node->body, &out);
    return out;
}
