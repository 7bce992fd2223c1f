/* Expressions, by recursive descent with Jinja's precedence. */
#include "lib/text/jinja/parser.h"

/* From the loosest binding to the tightest. */
enum level { OR, AND, NOT, COMPARISON, SUM, CONCATENATION, PRODUCT, POWER, OPERAND };

static const struct infix {
    const char *word;
    enum level level;
    enum operation op;
} infixes[] = {
    {"or", .level = OR},
    {"and", .level = AND},
    {"==", COMPARISON, OP_EQUAL},
    {"!=", COMPARISON, OP_UNEQUAL},
    {"<", COMPARISON, OP_LESS},
    {"<=", COMPARISON, OP_LESS_EQUAL},
    {">", COMPARISON, OP_GREATER},
    {">=", COMPARISON, OP_GREATER_EQUAL},
    {"in", COMPARISON, OP_IN},
    {"not", COMPARISON, OP_NOT_IN},
    {"+", SUM, OP_ADD},
    {"-", SUM, OP_SUBTRACT},
    {"~", CONCATENATION, OP_CONCAT},
    {"*", PRODUCT, OP_MULTIPLY},
    {"/", PRODUCT, OP_DIVIDE},
    {"//", PRODUCT, OP_FLOOR_DIVIDE},
    {"%", PRODUCT, OP_MODULO},
    {"**", POWER, OP_POWER},
};

struct node *jinja_parse_items(struct parser *p, parse_function *item, const char *closer) {
    struct node *items = NULL;
    for (struct node **tail = &items; !token_is(&p->token, closer);) {
        for (*tail = item(p); *tail;)
            tail = &(*tail)->next;
        if (!parser_accept(p, ","))
            break;
    }
    parser_expect(p, closer);
    return items;
}

struct node *jinja_parse_tuple(struct parser *p, parse_function *item) {
    struct node *first = item(p);
    if (!token_is(&p->token, ","))
        return first;
    for (struct node *last = first; parser_accept(p, ","); last = last->next) {
        if (p->token.kind == TOKEN_CLOSE || token_is(&p->token, ")"))
            break;
        last->next = item(p);
    }
    return parser_node(p, NODE_TUPLE, first);
}

static struct node *parse_pair(struct parser *p) {
    struct node *key = jinja_parse_expression(p);
    parser_expect(p, ":");
    key->next = jinja_parse_expression(p);
    return key;
}

struct value jinja_named_constant(struct text name) {
    if (text_is(name, "true") || text_is(name, "True"))
        return value_bool(true);
    if (text_is(name, "false") || text_is(name, "False"))
        return value_bool(false);
    return text_is(name, "none") || text_is(name, "None") ? VALUE_NONE : VALUE_ABSENT;
}

static struct node *parse_name(struct parser *p) {
    struct node *node = parser_constant(p, jinja_named_constant(p->token.spelling));
    node->name = parser_expect_name(p);
    if (node->value.type == TYPE_ABSENT)
        node->kind = NODE_NAME;
    return node;
}

static struct node *parse_literal(struct parser *p) {
    struct value value = parser_advance(p).value;
    while (value.type == TYPE_STRING && p->token.value.type == TYPE_STRING)
        jinja_append(p->run, &value.text, parser_advance(p).value.text);
    return parser_constant(p, value);
}

static struct node *parse_primary(struct parser *p) {
    if (p->token.kind == TOKEN_NAME)
        return parse_name(p);
    if (p->token.kind == TOKEN_LITERAL)
        return parse_literal(p);
    if (parser_accept(p, "["))
        return parser_node(p, NODE_LIST, jinja_parse_items(p, jinja_parse_expression, "]"));
    if (parser_accept(p, "{"))
        return parser_node(p, NODE_DICT, jinja_parse_items(p, parse_pair, "}"));
    if (!parser_accept(p, "("))
        parser_fail(p, "an expression");
    struct node *node = token_is(&p->token, ")") ? parser_node(p, NODE_TUPLE, NULL)
                                                 : jinja_parse_tuple(p, jinja_parse_expression);
    parser_expect(p, ")");
    return node;
}

static struct node *parse_argument(struct parser *p) {
    if (token_is(&p->token, "*") || token_is(&p->token, "**"))
        jinja_refuse(p->run, "unpacking arguments with '*'");
    if (!token_is(&p->next, "="))
        return jinja_parse_expression(p);
    struct node *node = parser_node(p, NODE_NAMED, NULL);
    node->name = parser_expect_name(p);
    parser_advance(p);
    node->subject = jinja_parse_expression(p);
    return node;
}

/* The arguments in parentheses, if any follow, go to `node`. */
static struct node *parse_arguments(struct parser *p, struct node *node) {
    if (parser_accept(p, "("))
        node->args = jinja_parse_items(p, parse_argument, ")");
    for (const struct node *arg = node->args; arg && arg->next; arg = arg->next)
        if (arg->kind == NODE_NAMED && arg->next->kind != NODE_NAMED)
            jinja_fail(p->run, "a positional argument follows a named one");
    return node;
}

static struct node *parse_bound(struct parser *p) {
    bool omitted = token_is(&p->token, ":") || token_is(&p->token, "]");
    return omitted ? parser_constant(p, VALUE_NONE) : jinja_parse_expression(p);
}

static struct node *parse_subscript(struct parser *p, struct node *subject) {
    struct node *node = parser_node(p, NODE_ITEM, subject);
    node->args = token_is(&p->token, ":") ? parse_bound(p) : jinja_parse_expression(p);
    if (parser_accept(p, ":")) {
        node->kind = NODE_SLICE;
        struct node *stop = node->args->next = parse_bound(p);
        stop->next = parser_accept(p, ":") ? parse_bound(p) : parser_constant(p, VALUE_NONE);
    }
    parser_expect(p, "]");
    return node;
}

static struct node *parse_member(struct parser *p, struct node *subject) {
    bool numbered = p->token.value.type == TYPE_INT;
    struct node *node = parser_node(p, numbered ? NODE_ITEM : NODE_ATTRIBUTE, subject);
    if (numbered)
        node->args = parse_literal(p);
    else
        node->name = parser_expect_name(p);
    return node;
}

static struct node *parse_postfixes(struct parser *p, struct node *node) {
    for (;;) {
        if (parser_accept(p, "."))
            node = parse_member(p, node);
        else if (parser_accept(p, "["))
            node = parse_subscript(p, node);
        else if (token_is(&p->token, "("))
            node = parse_arguments(p, parser_node(p, NODE_CALL, node));
        else
            return node;
    }
}

struct node *jinja_parse_filter(struct parser *p, struct node *subject) {
    struct node *node = parser_node(p, NODE_FILTER, subject);
    node->name = parser_expect_name(p);
    return parse_arguments(p, node);
}

/* A test may have one argument without parentheses, as in `n is divisibleby 3`. */
static bool begins_bare_argument(const struct token *token) {
    if (token->kind == TOKEN_NAME)
        return !token_is(token, "else") && !token_is(token, "or") && !token_is(token, "and");
    return token->kind == TOKEN_LITERAL || token_is(token, "[") || token_is(token, "{");
}

static struct node *parse_test(struct parser *p, struct node *subject) {
    bool negated = parser_accept(p, "not");
    struct node *node = parser_node(p, NODE_TEST, subject);
    node->name = parser_expect_name(p);
    if (begins_bare_argument(&p->token))
        node->args = parse_postfixes(p, parse_primary(p));
    else
        parse_arguments(p, node);
    return negated ? parser_node(p, NODE_NOT, node) : node;
}

static struct node *parse_signed(struct parser *p) {
    int sign = parser_accept(p, "-") ? -1 : parser_accept(p, "+");
    if (!sign)
        return parse_postfixes(p, parse_primary(p));
    parser_enter(p);
    struct node *node = parser_node(p, NODE_SIGN, parse_signed(p));
    node->value = value_int(sign);
    parser_leave(p);
    return node;
}

static struct node *parse_operand(struct parser *p) {
    for (struct node *node = parse_signed(p);;) {
        if (parser_accept(p, "|"))
            node = jinja_parse_filter(p, node);
        else if (parser_accept(p, "is"))
            node = parse_test(p, node);
        else if (token_is(&p->token, "("))
            node = parse_arguments(p, parser_node(p, NODE_CALL, node));
        else
            return node;
    }
}

static const struct infix *accept_infix(struct parser *p, enum level level) {
    for (const struct infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++)
        if (infix->level == level && parser_accept(p, infix->word)) {
            if (infix->op == OP_NOT_IN)
                parser_expect(p, "in");
            return infix;
        }
    return NULL;
}

static struct node *parse_level(struct parser *p, enum level level);

static struct node *parse_negation(struct parser *p) {
    if (!parser_accept(p, "not"))
        return parse_level(p, COMPARISON);
    parser_enter(p);
    struct node *node = parser_node(p, NODE_NOT, parse_negation(p));
    parser_leave(p);
    return node;
}

static struct node *parse_comparison(struct parser *p) {
    struct node *first = parse_level(p, SUM), *operands = NULL, **tail = &operands;
    for (const struct infix *infix; (infix = accept_infix(p, COMPARISON)); tail = &(*tail)->next) {
        *tail = parser_node(p, NODE_OPERAND, parse_level(p, SUM));
        (*tail)->op = infix->op;
    }
    if (!operands)
        return first;
    struct node *node = parser_node(p, NODE_COMPARE, first);
    node->args = operands;
    return node;
}

static struct node *parse_level(struct parser *p, enum level level) {
    if (level == NOT)
        return parse_negation(p);
    if (level == COMPARISON)
        return parse_comparison(p);
    if (level == OPERAND)
        return parse_operand(p);
    struct node *node = parse_level(p, level + 1);
    for (const struct infix *infix; (infix = accept_infix(p, level));) {
        node = parser_node(p, level == OR ? NODE_OR : level == AND ? NODE_AND : NODE_BINARY, node);
        node->op = infix->op;
        node->right = parse_level(p, level + 1);
    }
    return node;
}

struct node *jinja_parse_disjunction(struct parser *p) {
    return parse_level(p, OR);
}

struct node *jinja_parse_expression(struct parser *p) {
    parser_enter(p);
    struct node *node = jinja_parse_disjunction(p);
    while (parser_accept(p, "if")) {
        struct node *choice = parser_node(p, NODE_CONDITIONAL, jinja_parse_disjunction(p));
        choice->then = node;
        choice->otherwise = parser_accept(p, "else")
                                ? jinja_parse_expression(p)
                                : parser_constant(p, value_undefined((struct text){0}));
        node = choice;
    }
    parser_leave(p);
    return node;
}
