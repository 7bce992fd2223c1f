/* The tree of a template. */
#pragma once

#include "lib/text/jinja/value.h"

/* Beside each kind, the members of `struct node` that it uses. */
enum node_kind {
    NODE_CONSTANT,    /* value */
    NODE_NAME,        /* name, symbol */
    NODE_LIST,        /* items */
    NODE_TUPLE,       /* items; also a target that unpacks */
    NODE_DICT,        /* items: keys and values in turn */
    NODE_ATTRIBUTE,   /* subject, name; also a target in a namespace */
    NODE_ITEM,        /* subject, args: the key */
    NODE_SLICE,       /* subject, args: start, stop and step */
    NODE_CALL,        /* subject, args */
    NODE_FILTER,      /* subject, args, name, builtin */
    NODE_TEST,        /* subject, args, name, builtin */
    NODE_NAMED,       /* subject, name: an argument given by name */
    NODE_NOT,         /* subject */
    NODE_SIGN,        /* subject, value: 1 or -1 */
    NODE_AND,         /* left, right */
    NODE_OR,          /* left, right */
    NODE_BINARY,      /* left, right, op */
    NODE_COMPARE,     /* subject, args: a NODE_OPERAND for each comparison of a chain */
    NODE_OPERAND,     /* subject, op */
    NODE_CONDITIONAL, /* test, then, otherwise */
    NODE_CAPTURE,     /* subject: a scope, whose output is the value */
    NODE_MACRO,       /* subject: a scope; name */

    NODE_TARGET, /* name, symbol; subject: the default of a macro's parameter */
    NODE_SCOPE,  /* params: targets; body; symbols, level, slot_count */

    NODE_PRINT, /* subject */
    NODE_IF,    /* test, then, otherwise */
    NODE_FOR,   /* source; scopes: inner, filter and fallback (the `else`) */
    NODE_SET,   /* source, target */
    NODE_WITH,  /* source: a value for each parameter of the scope `inner` */
    NODE_BREAK,
    NODE_CONTINUE,
};

/* A variable of one scope. */
struct symbol {
    struct text name;
    int level, slot;
    /* It starts as a copy of `outer`, or else as the render's variable of that name if it is
     * `global`, or else undefined. */
    const struct symbol *outer;
    bool global;
    struct symbol *next;
};

struct node {
    enum node_kind kind;
    int line;
    struct node *next; /* in a list of statements, items or arguments */
    union {
        struct node *parts[4]; /* each a list, or NULL; in the order in which they are evaluated */
        struct node *items;
        struct {
            struct node *subject, *args;
        };
        struct {
            struct node *left, *right;
        };
        struct {
            struct node *test, *then, *otherwise;
        };
        struct {
            struct node *params, *body;
        };
        struct {
            struct node *source;
            union {
                struct node *target, *inner;
            };
            struct node *filter, *fallback;
        };
    };
    struct text name;
    union {
        struct value value;
        enum operation op;
        const struct symbol *symbol;
        const struct builtin *builtin; /* NULL if there is none of that name */
        struct {
            struct symbol *symbols;
            int level, slot_count;
        };
    };
};

/* The template's outermost scope. */
struct node *jinja_parse(struct run *run, const char *source, size_t length);
/* Gives every name its symbol, and every filter and test its builtin. */
void jinja_resolve(struct run *run, struct node *root);

static inline int node_count(const struct node *list) {
    int count = 0;
    for (; list; list = list->next)
        count++;
    return count;
}
