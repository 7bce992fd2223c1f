#include "lib/text/jinja/lexer.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

/* Like Jinja, reads CR and CRLF as LF and drops the last line's break. */
void jinja_start_lexer(struct lexer *lexer, struct run *run, const char *source, size_t length) {
    struct text text = {0}, newline = jinja_text(run, "\n");
    jinja_append_bytes(run, &text, source, length, false);
    text = jinja_replace(run, text, jinja_text(run, "\r\n"), newline, -1);
    text = jinja_replace(run, text, jinja_text(run, "\r"), newline, -1);
    text.length -= text_at(text, (size_t)text.length - 1) == '\n';
    *lexer = (struct lexer){.run = run, .source = text, .line = 1};
}

static char peek(const struct lexer *lexer, size_t ahead) {
    return text_at(lexer->source, lexer->at + ahead);
}

static struct text rest(const struct lexer *lexer) {
    return text_from(lexer->source, lexer->at);
}

static struct text advance(struct lexer *lexer, size_t length) {
    struct text passed = text_slice(rest(lexer), 0, length);
    for (; length; length--, lexer->at++)
        lexer->line += peek(lexer, 0) == '\n';
    return passed;
}

static bool accept(struct lexer *lexer, const char *word) {
    size_t length = strlen(word);
    if (!text_is(text_slice(rest(lexer), 0, MIN(length, rest(lexer).length)), word))
        return false;
    advance(lexer, length);
    return true;
}

static void skip_space(struct lexer *lexer) {
    struct text text = rest(lexer);
    advance(lexer, text.length - jinja_strip(lexer->run, text, NULL, SIDE_LEFT).length);
}

/* Consumes the end of a tag and the white space that it takes along. Blocks and comments, unlike
 * prints, take a line break unless they end with '+'. */
static bool accept_close(struct lexer *lexer, const char *closer) {
    bool trims = *closer != '}';
    char sign = char_among(peek(lexer, 0), trims ? "-+" : "-") ? peek(lexer, 0) : '\0';
    size_t skip = sign != '\0';
    if (peek(lexer, skip) != closer[0] || peek(lexer, skip + 1) != closer[1])
        return false;
    advance(lexer, skip + 2);
    if (sign == '-')
        skip_space(lexer);
    else if (trims && !sign)
        accept(lexer, "\n");
    return true;
}

/* Consumes a tag that holds only `word`, up to its end. */
static bool accept_bare_tag(struct lexer *lexer, const char *word) {
    struct lexer ahead = *lexer;
    if (!accept(&ahead, "{%-") && !accept(&ahead, "{%+") && !accept(&ahead, "{%"))
        return false;
    skip_space(&ahead);
    if (!accept(&ahead, word))
        return false;
    skip_space(&ahead);
    struct lexer closed = ahead;
    if (!accept_close(&closed, "%}"))
        return false;
    *lexer = ahead;
    return true;
}

/* The text from `start` to the tag at `end`, without the white space that the tag takes. */
static struct text text_before_tag(const struct lexer *lexer, size_t start, size_t end) {
    struct text source = lexer->source, text = text_slice(source, start, end);
    char kind = text_at(source, end + 1), sign = text_at(source, end + 2);
    struct text stripped = jinja_strip(lexer->run, text, NULL, SIDE_RIGHT);
    if (sign == '-')
        return stripped;
    if (sign == '+' || !char_among(kind, "%#"))
        return text;
    for (size_t at = end + 1; at-- > start + stripped.length;)
        if (!at || text_at(source, at - 1) == '\n')
            return text_slice(source, start, at);
    return text;
}

static struct token text_token(struct text text) {
    return (struct token){TOKEN_TEXT, .value = value_string(text)};
}

static struct token read_text(struct lexer *lexer) {
    size_t start = lexer->at;
    while (rest(lexer).length && !(peek(lexer, 0) == '{' && char_among(peek(lexer, 1), "{%#")))
        advance(lexer, 1);
    lexer->state = AT_TAG;
    return text_token(text_before_tag(lexer, start, lexer->at));
}

static struct token read_raw(struct lexer *lexer) {
    if (!accept(lexer, "%}")) /* alone among tags, it keeps the line break after it */
        accept_close(lexer, "%}");
    for (size_t start = lexer->at; rest(lexer).length; advance(lexer, 1)) {
        size_t end = lexer->at;
        if (accept_bare_tag(lexer, "endraw") && accept_close(lexer, "%}"))
            return text_token(text_before_tag(lexer, start, end));
    }
    jinja_fail(lexer->run, "'raw' has no 'endraw'");
}

static struct token read_tag_start(struct lexer *lexer) {
    if (!rest(lexer).length)
        return (struct token){.kind = TOKEN_END};
    lexer->state = AT_TEXT;
    if (accept_bare_tag(lexer, "raw"))
        return read_raw(lexer);
    char kind = peek(lexer, 1);
    struct text opener = advance(lexer, 2 + char_among(peek(lexer, 2), "-+"));
    if (kind != '#') {
        lexer->state = kind == '{' ? IN_PRINT : IN_BLOCK;
        return (struct token){kind == '{' ? TOKEN_OPEN_PRINT : TOKEN_OPEN_BLOCK,
                              .spelling = opener};
    }
    for (; !accept_close(lexer, "#}"); advance(lexer, 1))
        if (!rest(lexer).length)
            jinja_fail(lexer->run, "a comment has no end");
    return read_text(lexer);
}

/* Reads from `least` to `most` digits of a character's code. */
static int32_t read_code(struct lexer *lexer, int base, int least, int most) {
    char digits[9] = "";
    int count = 0;
    for (; count < most &&
           char_among(tolower(peek(lexer, count)), base == 8 ? "01234567" : "0123456789abcdef");
         count++)
        digits[count] = peek(lexer, count);
    long code = strtol(digits, NULL, base);
    if (count < least || code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        jinja_fail(lexer->run, "the escape with the digits '%s' is no character", digits);
    advance(lexer, count);
    return (int32_t)code;
}

/* Reads what follows a backslash, as Python does. */
static void read_escape(struct lexer *lexer, struct text *out) {
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    char c = peek(lexer, 0);
    int32_t code = '\\';
    if (c == 'N' || c & 0x80)
        jinja_refuse(lexer->run, "a backslash before 'N' or beyond ASCII");
    if (accept(lexer, "\n"))
        return;
    if (char_among(c, letters)) {
        advance(lexer, 1);
        code = (unsigned char)meanings[strchr(letters, c) - letters];
    } else if (char_among(c, "xuU")) {
        int digits = c == 'x' ? 2 : c == 'u' ? 4 : 8;
        advance(lexer, 1);
        code = read_code(lexer, 16, digits, digits);
    } else if (char_among(c, "01234567")) {
        code = read_code(lexer, 8, 1, 3);
    }
    jinja_append_code(lexer->run, out, code, false);
}

static struct value read_string(struct lexer *lexer) {
    const char quote[] = {text_at(advance(lexer, 1), 0), '\0'};
    struct text text = {0};
    while (!accept(lexer, quote)) {
        if (!rest(lexer).length)
            jinja_fail(lexer->run, "a string has no end");
        if (accept(lexer, "\\"))
            read_escape(lexer, &text);
        else
            jinja_append_bytes(lexer->run, &text, text_bytes(advance(lexer, 1)), 1, false);
    }
    return value_string(text);
}

/* Where the digits that begin `ahead` end. Single underscores may stand between them. */
static size_t digits_end(const struct lexer *lexer, size_t ahead) {
    while (isdigit(peek(lexer, ahead)))
        ahead += 1 + (peek(lexer, ahead + 1) == '_' && isdigit(peek(lexer, ahead + 2)));
    return ahead;
}

static struct value read_number(struct lexer *lexer) {
    size_t length = digits_end(lexer, 0);
    bool is_index = text_at(lexer->source, lexer->at - 1) == '.'; /* as in `a.0.1` */
    if (!is_index && peek(lexer, length) == '.' && isdigit(peek(lexer, length + 1)))
        length = digits_end(lexer, length + 1);
    size_t exponent = length + 1 + char_among(peek(lexer, length + 1), "+-");
    if (!is_index && tolower(peek(lexer, length)) == 'e' && isdigit(peek(lexer, exponent)))
        length = digits_end(lexer, exponent);
    struct text spelling = advance(lexer, length);
    struct value number = jinja_parse_number(lexer->run, spelling);
    if (text_at(spelling, 0) == '0' && number.type != TYPE_FLOAT &&
        (jinja_truth(number) || char_among(tolower(peek(lexer, 0)), "box")))
        jinja_refuse(lexer->run, "an integer that begins with 0");
    if (number.type == TYPE_BIG_INT)
        jinja_refuse(lexer->run, "%s", jinja_type_name(number));
    return number;
}

static bool accept_name(struct lexer *lexer) {
    struct text text = rest(lexer);
    size_t length = 0;
    for (size_t next = 0; length < text.length; length = next) {
        int32_t code = jinja_next_code(text, &next);
        if (code != '_' && !jinja_is_letter(code) && !jinja_is_digit(lexer->run, code))
            break;
    }
    return advance(lexer, length).length;
}

static void read_operator(struct lexer *lexer) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (accept(lexer, pairs[i]))
            return;
    char c = peek(lexer, 0);
    struct text character = advance(lexer, jinja_seek(lexer->run, rest(lexer), 1));
    if (!char_among(c, "+-*/%~[](){}<>=.:|,"))
        jinja_fail(lexer->run, "unexpected character '%.*s'", TEXT_SHOWN(character));
    lexer->open_braces += (c == '{') - (c == '}');
}

static struct token read_in_tag(struct lexer *lexer) {
    struct token token = {.kind = TOKEN_OPERATOR};
    size_t start = lexer->at;
    char c = peek(lexer, 0);
    if (!rest(lexer).length) {
        token.kind = TOKEN_END;
    } else if (!lexer->open_braces && accept_close(lexer, lexer->state == IN_PRINT ? "}}" : "%}")) {
        token.kind = TOKEN_CLOSE;
        lexer->state = AT_TEXT;
    } else if (char_among(c, "'\"") || isdigit(c)) {
        token.kind = TOKEN_LITERAL;
        token.value = isdigit(c) ? read_number(lexer) : read_string(lexer);
    } else if (accept_name(lexer)) {
        token.kind = TOKEN_NAME;
    } else {
        read_operator(lexer);
    }
    token.spelling = text_slice(lexer->source, start, lexer->at);
    return token;
}

struct token jinja_next_token(struct lexer *lexer) {
    if (lexer->state == IN_PRINT || lexer->state == IN_BLOCK)
        skip_space(lexer);
    int line = lexer->run->line = lexer->line;
    struct token token = lexer->state == AT_TEXT  ? read_text(lexer)
                         : lexer->state == AT_TAG ? read_tag_start(lexer)
                                                  : read_in_tag(lexer);
    token.line = line;
    return token;
}
