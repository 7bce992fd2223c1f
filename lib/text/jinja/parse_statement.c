/* Text, prints and the tags in {% %}. Each tag's parser starts after the tag's name, and stops
 * before the end of the last tag that belongs to it. */
#include "lib/text/jinja/parser.h"

static struct node *parse_statements(struct parser *p);

static void close_tag(struct parser *p) {
    if (p->token.kind != TOKEN_CLOSE)
        parser_fail(p, "the end of the tag");
    parser_advance(p);
}

/* The end of an opening tag, then the statements up to the name in a closing one. */
static struct node *parse_body(struct parser *p) {
    parser_accept(p, ":");
    close_tag(p);
    parser_enter(p);
    struct node *body = parse_statements(p);
    parser_leave(p);
    return body;
}

static struct node *parse_scope(struct parser *p, struct node *params, bool in_loop) {
    struct node *scope = parser_node(p, NODE_SCOPE, params);
    bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    scope->body = parse_body(p);
    p->in_loop = was_in_loop;
    return scope;
}

static struct node *new_target(struct parser *p, struct text name) {
    if (jinja_named_constant(name).type != TYPE_ABSENT || (p->in_loop && text_is(name, "loop")))
        jinja_fail(p->run, "cannot assign to '%.*s'", TEXT_SHOWN(name));
    struct node *target = parser_node(p, NODE_TARGET, NULL);
    target->name = name;
    return target;
}

static struct node *parse_target(struct parser *p) {
    if (!parser_accept(p, "("))
        return new_target(p, parser_expect_name(p));
    parser_enter(p);
    struct node *target = jinja_parse_tuple(p, parse_target);
    parser_leave(p);
    parser_expect(p, ")");
    return target;
}

/* `set` can also assign to an attribute of a namespace. */
static struct node *parse_set_target(struct parser *p) {
    struct node *target = parse_target(p);
    if (target->kind != NODE_TARGET || !parser_accept(p, "."))
        return target;
    target->kind = NODE_NAME;
    target = parser_node(p, NODE_ATTRIBUTE, target);
    target->name = parser_expect_name(p);
    return target;
}

static struct node *parse_if(struct parser *p) {
    struct node *first, **tail = &first;
    do {
        *tail = parser_node(p, NODE_IF, jinja_parse_tuple(p, jinja_parse_disjunction));
        (*tail)->then = parse_body(p);
        tail = &(*tail)->otherwise;
    } while (parser_accept(p, "elif"));
    if (parser_accept(p, "else"))
        *tail = parse_body(p);
    parser_expect(p, "endif");
    return first;
}

static struct node *parse_for(struct parser *p) {
    struct node *node = parser_node(p, NODE_FOR, NULL);
    struct node *target = jinja_parse_tuple(p, parse_target);
    parser_expect(p, "in");
    node->source = jinja_parse_tuple(p, jinja_parse_disjunction);
    if (parser_accept(p, "if")) {
        /* The two scopes begin with the same names, so they can share a tuple's items. */
        node->filter = parser_node(p, NODE_SCOPE, parser_node(p, NODE_TARGET, NULL));
        *node->filter->params = *target;
        node->filter->body = jinja_parse_expression(p);
    }
    if (token_is(&p->token, "recursive"))
        jinja_refuse(p->run, "a recursive loop");
    target->next = parser_node(p, NODE_TARGET, NULL);
    target->next->name = jinja_text(p->run, "loop");
    node->inner = parse_scope(p, target, true);
    if (parser_accept(p, "else"))
        node->fallback = parse_scope(p, NULL, p->in_loop);
    parser_expect(p, "endfor");
    return node;
}

/* Parses further filters around `value`, then the block that `capture`, inside it, stands for. */
static struct node *parse_capture(struct parser *p, struct node *capture, struct node *value,
                                  const char *end) {
    while (parser_accept(p, "|"))
        value = jinja_parse_filter(p, value);
    capture->subject = parse_scope(p, NULL, false);
    parser_expect(p, end);
    return value;
}

static struct node *parse_set(struct parser *p) {
    struct node *node = parser_node(p, NODE_SET, NULL);
    node->target = jinja_parse_tuple(p, parse_set_target);
    if (parser_accept(p, "=")) {
        node->source = jinja_parse_tuple(p, jinja_parse_expression);
    } else {
        struct node *capture = parser_node(p, NODE_CAPTURE, NULL);
        node->source = parse_capture(p, capture, capture, "endset");
    }
    return node;
}

static struct node *parse_filter_block(struct parser *p) {
    struct node *capture = parser_node(p, NODE_CAPTURE, NULL);
    struct node *filtered = parse_capture(p, capture, jinja_parse_filter(p, capture), "endfilter");
    return parser_node(p, NODE_PRINT, filtered);
}

static struct node *parse_param(struct parser *p) {
    struct node *param = new_target(p, parser_expect_name(p));
    if (parser_accept(p, "="))
        param->subject = jinja_parse_expression(p);
    return param;
}

static struct node *parse_macro(struct parser *p) {
    struct node *macro = parser_node(p, NODE_MACRO, NULL), *node = parser_node(p, NODE_SET, macro);
    macro->name = parser_expect_name(p);
    node->target = new_target(p, macro->name);
    parser_expect(p, "(");
    struct node *params = jinja_parse_items(p, parse_param, ")");
    for (const struct node *param = params; param && param->next; param = param->next)
        if (param->subject && !param->next->subject)
            jinja_fail(p->run, "a parameter without a default follows one with a default");
    macro->subject = parse_scope(p, params, false);
    parser_expect(p, "endmacro");
    return node;
}

static struct node *parse_with(struct parser *p) {
    struct node *node = parser_node(p, NODE_WITH, NULL), *params = NULL;
    for (struct node **param = &params, **value = &node->source; p->token.kind != TOKEN_CLOSE;
         param = &(*param)->next, value = &(*value)->next) {
        if (param != &params)
            parser_expect(p, ",");
        *param = jinja_parse_tuple(p, parse_target);
        parser_expect(p, "=");
        *value = jinja_parse_expression(p);
    }
    node->inner = parse_scope(p, params, p->in_loop);
    parser_expect(p, "endwith");
    return node;
}

/* transformers marks the assistant's text with it, for training. Here it is only a scope. */
static struct node *parse_generation(struct parser *p) {
    struct node *node = parser_node(p, NODE_WITH, NULL);
    node->inner = parse_scope(p, NULL, false);
    parser_expect(p, "endgeneration");
    return node;
}

static struct node *parse_tag(struct parser *p) {
    static const struct {
        const char *name;
        parse_function *parse;
    } tags[] = {
        {"filter", parse_filter_block},
        {"for", parse_for},
        {"generation", parse_generation},
        {"if", parse_if},
        {"macro", parse_macro},
        {"set", parse_set},
        {"with", parse_with},
    };
    struct text name = parser_expect_name(p);
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (text_is(name, tags[i].name))
            return tags[i].parse(p);
    if (!text_is(name, "break") && !text_is(name, "continue"))
        jinja_refuse(p->run, "the tag '%.*s'", TEXT_SHOWN(name));
    if (!p->in_loop)
        jinja_fail(p->run, "'%.*s' is not directly inside a loop", TEXT_SHOWN(name));
    return parser_node(p, text_is(name, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
}

static bool ends_body(const struct token *name) {
    return token_is(name, "else") || token_is(name, "elif") ||
           text_is(text_slice(name->spelling, 0, MIN(name->spelling.length, 3)), "end");
}

static struct node *parse_statements(struct parser *p) {
    struct node *first = NULL, **tail = &first;
    while (p->token.kind != TOKEN_END) {
        struct token token = parser_advance(p);
        if (token.kind == TOKEN_OPEN_BLOCK && ends_body(&p->token))
            break;
        if (token.kind == TOKEN_TEXT) {
            if (!token.value.text.length)
                continue;
            *tail = parser_node(p, NODE_PRINT, parser_constant(p, token.value));
        } else {
            *tail = token.kind == TOKEN_OPEN_BLOCK
                        ? parse_tag(p)
                        : parser_node(p, NODE_PRINT, jinja_parse_tuple(p, jinja_parse_expression));
            close_tag(p);
        }
        (*tail)->line = token.line;
        tail = &(*tail)->next;
    }
    return first;
}

struct node *jinja_parse(struct run *run, const char *source, size_t length) {
    struct parser p = {.run = run};
    jinja_start_lexer(&p.lexer, run, source, length);
    p.next = jinja_next_token(&p.lexer);
    parser_advance(&p);
    struct node *root = parser_node(&p, NODE_SCOPE, NULL);
    root->body = parse_statements(&p);
    if (p.token.kind != TOKEN_END)
        jinja_fail(run, "'%.*s' has no block to end", TEXT_SHOWN(p.token.spelling));
    return root;
}
