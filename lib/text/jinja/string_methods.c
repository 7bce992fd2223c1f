/* The methods of Python's str. */
#include "lib/text/jinja/builtin.h"

struct value jinja_call_change_case(struct run *run, const struct call *call) {
    return value_string(jinja_change_case(run, jinja_str(run, call->self), call->variant));
}

struct value jinja_call_has_case(struct run *run, const struct call *call) {
    return value_bool(jinja_has_case(run, jinja_str(run, call->self), call->variant));
}

struct value jinja_call_strip(struct run *run, const struct call *call) {
    bool given = is_given(call->arg[0]);
    struct text set = given ? jinja_need_text(run, call->arg[0]) : (struct text){0};
    return value_string(
        jinja_strip(run, jinja_str(run, call->self), given ? &set : NULL, call->variant));
}

/* These two take `length` bytes at one end of `text`, or leave them out. */
static struct text end_of(struct text text, size_t length, enum side side) {
    return side == SIDE_LEFT ? text_slice(text, 0, length) : text_from(text, text.length - length);
}

static struct text without_end(struct text text, size_t length, enum side side) {
    return end_of(text, text.length - length, SIDE_BOTH - side);
}

static bool has_affix(struct run *run, struct text text, struct text affix, enum side side) {
    return affix.length <= text.length &&
           !jinja_compare_texts(run, end_of(text, affix.length, side), affix);
}

static struct value starts_or_ends_with(struct run *run, const struct call *call) {
    struct value affix = call->arg[0];
    bool several = affix.type == TYPE_TUPLE;
    for (int i = 0; i < (several ? affix.list.count : 1); i++) {
        struct text one = jinja_need_text(run, several ? list_at(affix.list, i) : affix);
        if (has_affix(run, call->self.text, one, call->variant))
            return value_bool(true);
    }
    return value_bool(false);
}

static struct value remove_affix(struct run *run, const struct call *call) {
    struct text text = call->self.text, affix = jinja_need_text(run, call->arg[0]);
    bool found = has_affix(run, text, affix, call->variant);
    return value_string(without_end(text, found ? affix.length : 0, call->variant));
}

/* How many bytes lie between one end of `text` and the nearest `needle`, or TEXT_NOT_FOUND. */
static size_t distance_to(struct run *run, struct text text, struct text needle, enum side side) {
    if (side == SIDE_LEFT)
        return jinja_find(run, text, needle);
    size_t at = jinja_find_last(run, text, needle);
    return at == TEXT_NOT_FOUND ? at : text.length - at - needle.length;
}

/* The same for white space. */
static size_t distance_to_space(struct run *run, struct text text, enum side side) {
    for (size_t passed = 0; passed < text.length; run_steps(run, 1)) {
        size_t at = side == SIDE_LEFT ? passed : text.length - passed;
        if (jinja_is_space((side == SIDE_LEFT ? jinja_next_code : jinja_previous_code)(text, &at)))
            return passed;
        passed = side == SIDE_LEFT ? at : text.length - at;
    }
    return TEXT_NOT_FOUND;
}

static struct value split(struct run *run, const struct call *call) {
    enum side side = call->variant;
    bool by_space = !is_given(call->arg[0]);
    struct text rest = call->self.text;
    struct text separator = by_space ? (struct text){0} : jinja_need_text(run, call->arg[0]);
    int64_t limit = jinja_need_int(run, value_or(call->arg[1], value_int(-1)));
    if (!by_space && !separator.length)
        jinja_fail(run, "cannot split at an empty separator");
    struct list parts = {0};
    for (;;) {
        if (by_space)
            rest = jinja_strip(run, rest, NULL, side);
        size_t length =
            by_space ? distance_to_space(run, rest, side) : distance_to(run, rest, separator, side);
        if (length == TEXT_NOT_FOUND || parts.count == limit)
            break;
        jinja_push(run, &parts, value_string(end_of(rest, length, side)));
        rest = without_end(rest, length + separator.length, side);
    }
    if (rest.length || !by_space)
        jinja_push(run, &parts, value_string(rest));
    return value_list(TYPE_LIST, side == SIDE_LEFT ? parts : list_reversed(parts));
}

static struct value partition(struct run *run, const struct call *call) {
    enum side side = call->variant;
    struct text text = call->self.text, separator = jinja_need_text(run, call->arg[0]);
    if (!separator.length)
        jinja_fail(run, "cannot partition at an empty separator");
    size_t length = MIN(distance_to(run, text, separator, side), (size_t)text.length);
    struct text rest = without_end(text, length, side);
    size_t middle = MIN(separator.length, rest.length);
    struct list parts = {0};
    jinja_push(run, &parts, value_string(end_of(text, length, side)));
    jinja_push(run, &parts, value_string(end_of(rest, middle, side)));
    jinja_push(run, &parts, value_string(without_end(rest, middle, side)));
    return value_list(TYPE_TUPLE, side == SIDE_LEFT ? parts : list_reversed(parts));
}

struct list jinja_split_lines(struct run *run, struct text text, bool keep_ends) {
    struct list lines = {0};
    size_t start = 0;
    run_steps(run, text.length / 2);
    for (size_t at = 0, next = 0; at < text.length; at = next) {
        int32_t code = jinja_next_code(text, &next);
        if (!jinja_is_line_break(code))
            continue;
        next += code == '\r' && text_at(text, next) == '\n';
        jinja_push(run, &lines, value_string(text_slice(text, start, keep_ends ? next : at)));
        start = next;
    }
    if (start < text.length)
        jinja_push(run, &lines, value_string(text_from(text, start)));
    return lines;
}

static struct value splitlines(struct run *run, const struct call *call) {
    bool keep_ends = jinja_need_int(run, value_or(call->arg[0], value_int(0)));
    return value_list(TYPE_LIST, jinja_split_lines(run, call->self.text, keep_ends));
}

static struct value find(struct run *run, const struct call *call) {
    struct text text = call->self.text, needle = jinja_need_text(run, call->arg[0]);
    int64_t start = is_given(call->arg[1]) ? jinja_need_int(run, call->arg[1]) : 0;
    size_t skipped = jinja_seek(run, text, start);
    size_t at = (call->variant == SIDE_LEFT ? jinja_find : jinja_find_last)(
        run, text_from(text, skipped), needle);
    if (at == TEXT_NOT_FOUND)
        return value_int(-1);
    int64_t index = jinja_count_codes(run, text_slice(text, 0, skipped + at));
    return value_int(index < start ? -1 : index);
}

static struct value find_or_fail(struct run *run, const struct call *call) {
    struct value index = find(run, call);
    if (index.integer < 0)
        jinja_fail(run, "the string has no '%.*s'", TEXT_SHOWN(call->arg[0].text));
    return index;
}

static struct value count(struct run *run, const struct call *call) {
    struct text text = call->self.text, needle = jinja_need_text(run, call->arg[0]);
    if (!needle.length)
        return value_int(jinja_length(run, call->self) + 1);
    int64_t found = 0;
    for (size_t at; (at = jinja_find(run, text, needle)) != TEXT_NOT_FOUND; found++)
        text = text_from(text, at + needle.length);
    return value_int(found);
}

static struct value replace(struct run *run, const struct call *call) {
    return value_string(jinja_replace(run, call->self.text, jinja_need_text(run, call->arg[0]),
                                      jinja_need_text(run, call->arg[1]),
                                      jinja_need_int(run, value_or(call->arg[2], value_int(-1)))));
}

static struct value join(struct run *run, const struct call *call) {
    struct list items = jinja_items(run, call->arg[0]);
    for (int i = 0; i < items.count; i++)
        jinja_need_text(run, list_at(items, i));
    return value_string(jinja_join(run, items, call->self.text));
}

enum { CLASS_SPACE, CLASS_LETTER, CLASS_DIGIT };

static struct value is_all(struct run *run, const struct call *call) {
    struct text text = call->self.text;
    bool all = text.length;
    for (size_t at = 0; all && at < text.length; run_steps(run, 1)) {
        int32_t code = jinja_next_code(text, &at);
        if (call->variant == CLASS_DIGIT)
            all = jinja_is_digit(run, code);
        else
            all = call->variant == CLASS_SPACE ? jinja_is_space(code) : jinja_is_letter(code);
    }
    return value_bool(all);
}

const struct builtin jinja_string_methods[] = {
    {"capitalize", jinja_call_change_case, .variant = CASE_CAPITALIZED},
    {"count", count, {""}, .required = 1},
    {"endswith", starts_or_ends_with, {""}, .required = 1, .variant = SIDE_RIGHT},
    {"find", find, {"", ""}, .required = 1, .variant = SIDE_LEFT},
    {"format", jinja_brace_format, .variadic = true},
    {"index", find_or_fail, {"", ""}, .required = 1, .variant = SIDE_LEFT},
    {"isalpha", is_all, .variant = CLASS_LETTER},
    {"isdigit", is_all, .variant = CLASS_DIGIT},
    {"islower", jinja_call_has_case, .variant = CASE_LOWER},
    {"isspace", is_all, .variant = CLASS_SPACE},
    {"isupper", jinja_call_has_case, .variant = CASE_UPPER},
    {"join", join, {""}, .required = 1},
    {"lower", jinja_call_change_case, .variant = CASE_LOWER},
    {"lstrip", jinja_call_strip, {""}, .variant = SIDE_LEFT},
    {"partition", partition, {""}, .required = 1, .variant = SIDE_LEFT},
    {"removeprefix", remove_affix, {""}, .required = 1, .variant = SIDE_LEFT},
    {"removesuffix", remove_affix, {""}, .required = 1, .variant = SIDE_RIGHT},
    {"replace", replace, {"", "", ""}, .required = 2},
    {"rfind", find, {"", ""}, .required = 1, .variant = SIDE_RIGHT},
    {"rindex", find_or_fail, {"", ""}, .required = 1, .variant = SIDE_RIGHT},
    {"rpartition", partition, {""}, .required = 1, .variant = SIDE_RIGHT},
    {"rsplit", split, {"sep", "maxsplit"}, .variant = SIDE_RIGHT},
    {"rstrip", jinja_call_strip, {""}, .variant = SIDE_RIGHT},
    {"split", split, {"sep", "maxsplit"}, .variant = SIDE_LEFT},
    {"splitlines", splitlines, .params = {"keepends"}},
    {"startswith", starts_or_ends_with, {""}, .required = 1, .variant = SIDE_LEFT},
    {"strip", jinja_call_strip, {""}, .variant = SIDE_BOTH},
    {"title", jinja_call_change_case, .variant = CASE_TITLE},
    {"upper", jinja_call_change_case, .variant = CASE_UPPER},
    {0},
};
