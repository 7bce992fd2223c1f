/* Running a template's tree. */
#pragma once

#include "lib/text/jinja/syntax.h"

/* The variables of one NODE_SCOPE while it runs. */
struct scope {
    const struct node *node;
    struct scope *parent; /* the scope that encloses it in the template's text */
    struct value slots[];
};

static inline struct value *scope_slot(struct scope *scope, const struct symbol *symbol) {
    while (scope->node->level != symbol->level)
        scope = scope->parent;
    return &scope->slots[symbol->slot];
}

/* How statements ended. */
enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

/* eval.c */

struct value jinja_eval(struct run *run, struct scope *scope, const struct node *node);

/* execute.c */

struct scope *jinja_new_scope(struct run *run, const struct node *node, struct scope *parent);
/* Gives every variable its first value again. */
void jinja_reset_scope(struct run *run, struct scope *scope);
void jinja_assign(struct run *run, struct scope *scope, const struct node *target,
                  struct value value);
/* Appends the output of a list of statements to `out`. */
enum flow jinja_execute(struct run *run, struct scope *scope, const struct node *statements,
                        struct text *out);
/* The output of a scope's body. */
struct text jinja_capture(struct run *run, struct scope *scope);

/* loop.c */

enum flow jinja_execute_for(struct run *run, struct scope *scope, const struct node *node,
                            struct text *out);
/* Absent if `loop` has no such attribute. */
struct value jinja_loop_attribute(struct run *run, struct loop *loop, struct text name);
