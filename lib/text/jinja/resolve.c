/* Decides, as Jinja's compiler does, which variable each name means.
 *
 * A scope owns every name that it assigns anywhere, so an assignment never shows outside it. Each
 * scope is walked twice: first to declare its names, then to bind them and enter inner scopes. */
#include "lib/text/jinja/builtin.h"
#include "lib/text/jinja/syntax.h"

struct frame {
    struct run *run;
    struct node *scope;
    const struct frame *parent;
    bool in_macro;
};

/* `in_branch`: the node is under an `if` of this scope, so it may never run. */
typedef void visitor(const struct frame *frame, struct node *node, bool in_branch);

static void walk(const struct frame *frame, struct node *list, bool in_branch, visitor *visit) {
    run_enter(frame->run);
    for (struct node *node = list; node; node = node->next) {
        frame->run->line = node->line;
        visit(frame, node, in_branch);
        bool branches = in_branch || node->kind == NODE_IF || node->kind == NODE_CONDITIONAL;
        for (size_t i = 0; node->kind != NODE_SCOPE && i < COUNT_OF(node->parts); i++)
            walk(frame, node->parts[i], branches, visit);
    }
    run_leave(frame->run);
}

static const struct symbol *find(const struct frame *frame, struct text name) {
    for (; frame; frame = frame->parent)
        for (const struct symbol *symbol = frame->scope->symbols; symbol; symbol = symbol->next)
            if (!jinja_compare_texts(frame->run, symbol->name, name))
                return symbol;
    return NULL;
}

static void add_symbol(const struct frame *frame, struct text name, const struct symbol *outer,
                       bool global) {
    struct node *scope = frame->scope;
    struct symbol *symbol = jinja_alloc(frame->run, sizeof *symbol);
    *symbol =
        (struct symbol){name, scope->level, scope->slot_count++, outer, global, scope->symbols};
    scope->symbols = symbol;
}

static bool is_own(const struct frame *frame, const struct symbol *symbol) {
    return symbol && symbol->level == frame->scope->level;
}

static void declare_param(const struct frame *frame, struct node *node, bool in_branch) {
    (void)in_branch;
    if (node->kind == NODE_TARGET && !is_own(frame, find(frame, node->name)))
        add_symbol(frame, node->name, NULL, false);
}

static bool is_implicit(const struct frame *frame, struct text name) {
    return text_is(name, "self") ||
           (frame->in_macro &&
            (text_is(name, "varargs") || text_is(name, "kwargs") || text_is(name, "caller")));
}

static void declare(const struct frame *frame, struct node *node, bool in_branch) {
    if (node->kind != NODE_NAME && node->kind != NODE_TARGET)
        return;
    const struct symbol *known = find(frame, node->name);
    if (node->kind == NODE_TARGET && !is_own(frame, known)) {
        add_symbol(frame, node->name, known, in_branch);
    } else if (!known) {
        if (is_implicit(frame, node->name))
            jinja_refuse(frame->run, "the special variable '%.*s'", TEXT_SHOWN(node->name));
        add_symbol(frame, node->name, NULL, true);
    }
}

static void resolve_scope(struct frame frame);

/* An unknown filter or test in a branch is an error only if the branch is taken. */
static void bind(const struct frame *frame, struct node *node, bool in_branch) {
    struct run *run = frame->run;
    switch (node->kind) {
    case NODE_NAME:
    case NODE_TARGET:
        node->symbol = find(frame, node->name);
        break;
    case NODE_FILTER:
        node->builtin =
            in_branch ? jinja_find_filter(node->name) : jinja_need_filter(run, node->name);
        break;
    case NODE_TEST:
        node->builtin = in_branch ? jinja_find_builtin(jinja_tests, node->name)
                                  : jinja_need_test(run, node->name);
        break;
    case NODE_MACRO:
        resolve_scope((struct frame){run, node->subject, frame, true});
        break;
    case NODE_SCOPE:
        if (!node->level) /* else it is a macro's, and done */
            resolve_scope((struct frame){run, node, frame, frame->in_macro});
        break;
    default:
        break;
    }
}

static void resolve_scope(struct frame frame) {
    struct node *scope = frame.scope;
    scope->level = frame.parent ? frame.parent->scope->level + 1 : 0;
    walk(&frame, scope->params, false, declare_param);
    walk(&frame, scope->params, false, declare);
    walk(&frame, scope->body, false, declare);
    walk(&frame, scope->params, false, bind);
    walk(&frame, scope->body, false, bind);
}

void jinja_resolve(struct run *run, struct node *root) {
    resolve_scope((struct frame){.run = run, .scope = root});
}
