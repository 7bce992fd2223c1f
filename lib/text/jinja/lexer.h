/* Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks applied. */
#pragma once

#include "lib/text/jinja/value.h"

enum token_kind {
    TOKEN_END,
    TOKEN_TEXT,       /* outside the tags; it may be empty */
    TOKEN_OPEN_PRINT, /* {{ */
    TOKEN_OPEN_BLOCK, /* {% */
    TOKEN_CLOSE,      /* }} or %} */
    TOKEN_NAME,
    TOKEN_LITERAL, /* a string or a number */
    TOKEN_OPERATOR,
};

struct token {
    enum token_kind kind;
    int line;
    struct text spelling;
    struct value value; /* of a text or a literal */
};

struct lexer {
    struct run *run;
    struct text source;
    size_t at;
    int line;
    enum { AT_TEXT, AT_TAG, IN_PRINT, IN_BLOCK } state;
    int open_braces; /* inside them "}}" closes no tag */
};

/* `source` is valid UTF-8. */
void jinja_start_lexer(struct lexer *lexer, struct run *run, const char *source, size_t length);
struct token jinja_next_token(struct lexer *lexer);
