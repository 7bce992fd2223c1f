/* Python's character classes and case mappings, from utf8proc's tables. */
#include <utf8proc.h>

#include "lib/text/jinja/text.h"

enum { DOTTED_CAPITAL_I = 0x130, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2, MAX_FOLDED = 4 };

bool jinja_is_line_break(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

bool jinja_is_space(int32_t code) {
    return code == '\t' || code == 0x1F || jinja_is_line_break(code) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
}

bool jinja_is_letter(int32_t code) {
    return *utf8proc_category_string(code) == 'L';
}

bool jinja_is_printable(int32_t code) {
    return code == ' ' || !char_among(*utf8proc_category_string(code), "CZ");
}

bool jinja_is_digit(struct run *run, int32_t code) {
    if (code >= 0x80 && *utf8proc_category_string(code) == 'N')
        jinja_refuse(run, "reading U+%04X as a digit", code);
    return code >= '0' && code <= '9';
}

static bool is_lower(int32_t code) {
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LL || utf8proc_islower(code);
}

static bool is_upper(int32_t code) {
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LU || utf8proc_isupper(code);
}

static bool is_cased(int32_t code) {
    return is_lower(code) || is_upper(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

static bool is_case_ignorable(int32_t code) {
    return strstr("Mn Me Cf Lm Sk", utf8proc_category_string(code)) || code == '\'' ||
           code == '.' || code == ':' || code == 0xB7 || code == 0x2018 || code == 0x2019;
}

/* Whether a cased letter comes next, walking with `next` from `offset` to `limit`. */
static bool meets_cased(struct run *run, struct text text, size_t offset, size_t limit,
                        int32_t next(struct text, size_t *)) {
    while (offset != limit) {
        run_steps(run, 1);
        int32_t code = next(text, &offset);
        if (!is_case_ignorable(code))
            return is_cased(code);
    }
    return false;
}

static bool ends_word(struct run *run, struct text text, size_t start, size_t end) {
    return meets_cased(run, text, start, 0, jinja_previous_code) &&
           !meets_cased(run, text, end, text.length, jinja_next_code);
}

/* Fills `mapped` and returns its length. utf8proc maps only one letter to one, but the letters that
 * become several (ß, ﬁ, İ) are those whose case folding is several. */
static int map_letter(struct run *run, int32_t code, enum letter_case wanted,
                      int32_t mapped[MAX_FOLDED]) {
    bool may_expand = wanted == CASE_LOWER ? code == DOTTED_CAPITAL_I : !is_upper(code);
    int count = 1;
    if (may_expand && code >= 0x80)
        count = utf8proc_decompose_char(code, mapped, MAX_FOLDED, UTF8PROC_CASEFOLD, NULL);
    if (count == 1)
        mapped[0] = code;
    else if (wanted == CASE_TITLE && mapped[0] >= 0x80)
        jinja_refuse(run, "the title case of U+%04X", code);
    for (int i = 0; i < count; i++)
        mapped[i] = wanted == CASE_UPPER         ? utf8proc_toupper(mapped[i])
                    : wanted == CASE_TITLE && !i ? utf8proc_totitle(mapped[i])
                                                 : utf8proc_tolower(mapped[i]);
    return count;
}

struct text jinja_change_case(struct run *run, struct text text, enum letter_case wanted) {
    struct text out = {0};
    bool in_word = false;
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        int32_t code = jinja_next_code(text, &end), mapped[MAX_FOLDED];
        enum letter_case here = wanted;
        if (wanted == CASE_CAPITALIZED || wanted == CASE_TITLE) {
            here = in_word ? CASE_LOWER : CASE_TITLE;
            in_word = wanted == CASE_CAPITALIZED || is_cased(code);
        }
        if (here == CASE_LOWER && code == CAPITAL_SIGMA && ends_word(run, text, start, end))
            code = FINAL_SIGMA;
        int count = map_letter(run, code, here, mapped);
        for (int i = 0; i < count; i++)
            jinja_append_code(run, &out, mapped[i], text_marks(text)[start]);
    }
    return out;
}

bool jinja_has_case(struct run *run, struct text text, enum letter_case wanted) {
    bool found = false;
    for (size_t at = 0; at < text.length; run_steps(run, 1)) {
        int32_t code = jinja_next_code(text, &at);
        if (wanted == CASE_LOWER ? is_lower(code) : is_upper(code))
            found = true;
        else if (is_cased(code))
            return false;
    }
    return found;
}
