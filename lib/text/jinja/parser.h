/* What the parsers of statements and expressions share. */
#pragma once

#include <stdio.h>

#include "lib/text/jinja/lexer.h"
#include "lib/text/jinja/syntax.h"

struct parser {
    struct run *run;
    struct lexer lexer;
    struct token token, next;
    int nesting;
    bool in_loop; /* `break` and `continue` have a loop to act on */
};

/* Moves on, and returns the token that was current. */
static inline struct token parser_advance(struct parser *p) {
    struct token passed = p->token;
    p->token = p->next;
    p->next = jinja_next_token(&p->lexer);
    p->run->line = p->token.line;
    return passed;
}

/* Whether `token` is that keyword or operator. */
static inline bool token_is(const struct token *token, const char *word) {
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_OPERATOR) &&
           text_is(token->spelling, word);
}

static inline bool parser_accept(struct parser *p, const char *word) {
    if (!token_is(&p->token, word))
        return false;
    parser_advance(p);
    return true;
}

_Noreturn static inline void parser_fail(struct parser *p, const char *expected) {
    if (p->token.kind == TOKEN_END)
        jinja_fail(p->run, "expected %s, but the template ends", expected);
    struct text found = jinja_strip(p->run, p->token.spelling, NULL, SIDE_RIGHT);
    jinja_fail(p->run, "expected %s, not '%.*s'", expected, TEXT_SHOWN(found));
}

static inline void parser_expect(struct parser *p, const char *word) {
    char quoted[32];
    if (parser_accept(p, word))
        return;
    snprintf(quoted, sizeof quoted, "'%s'", word);
    parser_fail(p, quoted);
}

static inline struct text parser_expect_name(struct parser *p) {
    if (p->token.kind != TOKEN_NAME)
        parser_fail(p, "a name");
    return parser_advance(p).spelling;
}

/* These two surround each level of the parser's recursion. */
static inline void parser_enter(struct parser *p) {
    if (++p->nesting > JINJA_MAX_NESTING)
        jinja_fail(p->run, "the template nests deeper than the limit of %d", JINJA_MAX_NESTING);
}

static inline void parser_leave(struct parser *p) {
    p->nesting--;
}

/* A node on the current line, whose first part is `first`. */
static inline struct node *parser_node(struct parser *p, enum node_kind kind, struct node *first) {
    struct node *node = jinja_alloc(p->run, sizeof *node);
    memset(node, 0, sizeof *node);
    node->kind = kind;
    node->line = p->token.line;
    node->parts[0] = first;
    return node;
}

static inline struct node *parser_constant(struct parser *p, struct value value) {
    struct node *node = parser_node(p, NODE_CONSTANT, NULL);
    node->value = value;
    return node;
}

typedef struct node *parse_function(struct parser *p);

struct node *jinja_parse_expression(struct parser *p);
/* An expression that stops before `if`. */
struct node *jinja_parse_disjunction(struct parser *p);
/* One `item`, or a tuple of them if there is a comma. */
struct node *jinja_parse_tuple(struct parser *p, parse_function *item);
/* Items with commas between them, up to and including `closer`. */
struct node *jinja_parse_items(struct parser *p, parse_function *item, const char *closer);
/* A filter's name and arguments. */
struct node *jinja_parse_filter(struct parser *p, struct node *subject);
/* The value of `true`, `None` and their like; absent for any other name. */
struct value jinja_named_constant(struct text name);
