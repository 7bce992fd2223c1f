#include "lib/text/tokenizer/oniguruma.h"

#include <ctype.h>

#include "lib/base/util.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
/* Unicode's White_Space. PCRE2's own \s also takes U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

struct translation {
    const char *at;
    int class_depth;
    struct buf *out;
    struct error *err;
};

/* Refuses the next `length` bytes. */
static bool refuse(const struct translation *t, size_t length) {
    return error_fail(t->err, "'%.*s' is not supported in a pattern", (int)MIN(length, 60), t->at);
}

/* Writes `text` in place of the next `length` bytes. */
static bool replace(struct translation *t, size_t length, const char *text) {
    buf_add_str(t->out, text);
    t->at += length;
    return true;
}

static bool copy(struct translation *t, size_t length) {
    buf_add(t->out, t->at, length);
    t->at += length;
    return true;
}

/* A name of one or two letters is a category. Any other must be a script, which PCRE2 would widen
 * to the characters that are merely used with it. */
static bool translate_property(struct translation *t) {
    const char *name = t->at + 3;
    size_t length = t->at[2] == '{' ? strspn(name, LETTERS "_") : 0;
    if (!length || name[length] != '}')
        return refuse(t, length + 4);
    copy(t, 3);
    buf_add_str(t->out, length > 2 ? "sc=" : "");
    return copy(t, length + 1);
}

static bool translate_code_point(struct translation *t) {
    const char *digits = t->at + 2;
    if (t->at[1] == 'u' && strspn(digits, HEX_DIGITS) >= 4) {
        buf_printf(t->out, "\\x{%.4s}", digits);
        return replace(t, 6, "");
    }
    if (t->at[1] == 'x' && *digits == '{')
        return copy(t, 3 + strspn(digits + 1, HEX_DIGITS "}"));
    /* From \x80 on, Oniguruma means a byte and PCRE2 a character. */
    if (t->at[1] == 'x' && strspn(digits, HEX_DIGITS) >= 2 && *digits < '8')
        return copy(t, 4);
    return refuse(t, 4);
}

static bool translate_escape(struct translation *t) {
    unsigned char c = t->at[1];
    switch (c) {
    case 's':
        return replace(t, 2, t->class_depth ? SPACES : "[" SPACES "]");
    case 'S':
        return replace(t, 2, t->class_depth ? "\\P{White_Space}" : "[^" SPACES "]");
    case 'v':
        return replace(t, 2, "\\x0B");
    case 'p':
    case 'P':
        return translate_property(t);
    case 'u':
    case 'x':
        return translate_code_point(t);
    default:
        return c && (!isalnum(c) || strchr("dDtnrfAz", c)) ? copy(t, 2) : refuse(t, 2);
    }
}

/* The engines fold case alike only for plain ASCII that no ligature or sharp s folds to. */
static bool translate_caseless_group(struct translation *t) {
    static const char *const ligatures[] = {"ss", "st", "ff", "fi", "fl"};
    size_t length = 4 + strspn(t->at + 4, LETTERS "'|[]");
    if (t->at[length] != ')')
        return refuse(t, length + 1);
    for (size_t at = 4; at < length; at++)
        for (size_t i = 0; i < COUNT_OF(ligatures); i++)
            if (!strncasecmp(t->at + at, ligatures[i], 2))
                return refuse(t, length + 1);
    return copy(t, length + 1);
}

static bool translate_group(struct translation *t) {
    static const char *const openings[] = {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    if (t->at[1] != '?' && t->at[1] != '*')
        return copy(t, 1);
    if (str_starts_with(t->at, "(?i:"))
        return translate_caseless_group(t);
    for (size_t i = 0; i < COUNT_OF(openings); i++)
        if (str_starts_with(t->at, openings[i]))
            return copy(t, strlen(openings[i]));
    return refuse(t, 4);
}

static bool translate_interval(struct translation *t) {
    size_t low = strspn(t->at + 1, DIGITS), comma = t->at[1 + low] == ',';
    size_t high = strspn(t->at + 1 + low + comma, DIGITS), end = 1 + low + comma + high;
    if (t->at[end] != '}' || !(low || high))
        return replace(t, 1, "\\{");
    /* To Oniguruma these are a second repeat, and to PCRE2 possessive and lazy. */
    if (t->at[end + 1] == '+' || (t->at[end + 1] == '?' && !comma))
        return refuse(t, end + 2);
    replace(t, 1, low ? "{" : "{0");
    return copy(t, end);
}

/* PCRE2 has no nested classes, so the members of an inner one join the outer. */
static bool open_class(struct translation *t) {
    size_t length = t->at[1] == '^' ? 2 : 1;
    bool nested = t->class_depth++;
    if (t->at[length] == ']' || (nested && (length == 2 || t->at[1] == ':')))
        return refuse(t, length + 1);
    return nested ? replace(t, 1, "") : copy(t, length);
}

static bool translate_class_member(struct translation *t) {
    unsigned char c = *t->at;
    if (c == ']')
        return replace(t, 1, --t->class_depth ? "" : "]");
    if (c == '&' && t->at[1] == '&')
        return refuse(t, 2);
    /* Punctuation is escaped, so that it means the same once inner brackets are gone. */
    bool at_edge = t->at[-1] == '[' || t->at[1] == ']';
    if (ispunct(c) && (c != '-' || at_edge))
        buf_add_char(t->out, '\\');
    return copy(t, 1);
}

static bool translate_next(struct translation *t) {
    if (*t->at == '\\')
        return translate_escape(t);
    if (*t->at == '[')
        return open_class(t);
    if (t->class_depth)
        return translate_class_member(t);
    if (*t->at == '(')
        return translate_group(t);
    return *t->at == '{' ? translate_interval(t) : copy(t, 1);
}

bool oniguruma_to_pcre2(const char *pattern, struct buf *out, struct error *err) {
    struct translation t = {.at = pattern, .out = out, .err = err};
    buf_add_str(out, "(*LF)"); /* what ends a line is otherwise a build option of PCRE2 */
    while (*t.at)
        if (!translate_next(&t))
            return false;
    return buf_check(out, err);
}
