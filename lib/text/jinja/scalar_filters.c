/* Filters on strings and numbers. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/text/jinja/builtin.h"

enum { MAX_DECIMALS = 15, ROUNDING_STEPS = 100 };

static struct value fall_back(struct run *run, const struct call *call) {
    (void)run;
    bool missing = call->self.type == TYPE_UNDEFINED ||
                   (jinja_truth(call->arg[1]) && !jinja_truth(call->self));
    return missing ? value_or(call->arg[0], value_string((struct text){0})) : call->self;
}

/* The variant says whether the result is safe. */
static struct value stringify(struct run *run, const struct call *call) {
    struct value string = value_string(jinja_str(run, call->self));
    string.safe = call->variant;
    return string;
}

static struct value escape(struct run *run, const struct call *call) {
    return jinja_escape(run, call->self);
}

static struct value replace(struct run *run, const struct call *call) {
    int64_t limit = is_given(call->arg[2]) ? jinja_need_int(run, call->arg[2]) : -1;
    return value_string(jinja_replace(run, jinja_str(run, call->self), jinja_str(run, call->arg[0]),
                                      jinja_str(run, call->arg[1]), limit));
}

static struct value format(struct run *run, const struct call *call) {
    struct args args = *call->args;
    if (args.named.keys.count && args.positional.count)
        jinja_fail(run, "'format' takes positional or named arguments, but not both");
    struct value pattern = stringify(run, call);
    pattern.safe = call->self.safe;
    return jinja_calculate(run, OP_MODULO, pattern,
                           args.named.keys.count ? (struct value){TYPE_DICT, .dict = &args.named}
                                                 : value_list(TYPE_TUPLE, args.positional));
}

/* Unlike the method, the filter begins a word only after a space, a hyphen or a bracket. */
static struct value title(struct run *run, const struct call *call) {
    struct text rest = jinja_str(run, call->self), out = {0};
    while (rest.length) {
        size_t first = jinja_seek(run, rest, 1), end = 0;
        for (bool in_word = true; in_word && end < rest.length;) {
            int32_t code = jinja_next_code(rest, &end);
            in_word = !jinja_is_space(code) && !(code < 0x80 && char_among(code, "-({[<"));
        }
        jinja_append(run, &out, jinja_change_case(run, text_slice(rest, 0, first), CASE_UPPER));
        jinja_append(run, &out, jinja_change_case(run, text_slice(rest, first, end), CASE_LOWER));
        rest = text_from(rest, end);
    }
    return value_string(out);
}

struct text jinja_indentation(struct run *run, struct value width) {
    if (width.type == TYPE_STRING)
        return width.text;
    return jinja_repeat(run, jinja_text(run, " "), jinja_need_int(run, width));
}

static struct value indent(struct run *run, const struct call *call) {
    struct text margin = jinja_indentation(run, value_or(call->arg[0], value_int(4)));
    struct text text = jinja_need_text(run, call->self), out = {0};
    bool first = jinja_truth(call->arg[1]), blank = jinja_truth(call->arg[2]);
    if (call->arg[0].safe)
        jinja_refuse(run, "indenting with a safe string");
    jinja_append_str(run, &text, "\n", false);
    struct list lines = jinja_split_lines(run, text, false);
    for (int i = 0; i < lines.count; i++) {
        struct text line = list_at(lines, i).text;
        if (i ? blank || line.length : first)
            jinja_append(run, &out, margin);
        jinja_append(run, &out, line);
        /* The new line break is marked like the old one, which follows the line in `text`. */
        if (i + 1 < lines.count)
            jinja_append_str(run, &out, "\n", text_marks(line)[line.length]);
    }
    return value_string(out);
}

/* The number that `value` is or spells; absent if none. */
static struct value number_in(struct run *run, struct value value) {
    if (value.type == TYPE_UNDEFINED)
        jinja_fail_type(run, "make a number of", value);
    if (value.type != TYPE_STRING)
        return is_number(value) || value.type == TYPE_BIG_INT ? value : VALUE_ABSENT;
    struct text text = jinja_strip(run, value.text, NULL, SIDE_BOTH);
    bool from_user = false;
    for (size_t at = 0; at < text.length;) {
        from_user |= text_marks(text)[at];
        jinja_is_digit(run, jinja_next_code(text, &at)); /* refuses other scripts' digits */
    }
    struct value number = jinja_parse_number(run, text);
    number.from_user = from_user;
    return number;
}

static struct value to_int(struct run *run, const struct call *call) {
    struct value number = number_in(run, call->self);
    if (number.type == TYPE_ABSENT || (number.type == TYPE_FLOAT && isnan(number.real)))
        return value_or(call->arg[0], value_int(0));
    return jinja_truncate(run, number);
}

static struct value to_float(struct run *run, const struct call *call) {
    struct value number = number_in(run, call->self);
    if (number.type == TYPE_ABSENT)
        return value_or(call->arg[0], value_float(0));
    return jinja_calculate(run, OP_MULTIPLY, number, value_float(1));
}

static struct value absolute(struct run *run, const struct call *call) {
    bool negative = signbit(jinja_need_real(run, call->self));
    return jinja_calculate(run, OP_MULTIPLY, call->self, value_int(negative ? -1 : 1));
}

static struct value round_number(struct run *run, const struct call *call) {
    struct value number = call->self;
    double real = jinja_need_real(run, number);
    int64_t decimals = jinja_need_int(run, value_or(call->arg[0], value_int(0)));
    struct text method =
        jinja_need_text(run, value_or(call->arg[1], value_string(jinja_text(run, "common"))));
    if (decimals < 0 || decimals > MAX_DECIMALS)
        jinja_refuse(run, "rounding to %lld decimals", (long long)decimals);
    run_steps(run, ROUNDING_STEPS);
    if (text_is(method, "ceil") || text_is(method, "floor")) {
        double scale = pow(10, (double)decimals);
        double whole = (text_is(method, "ceil") ? ceil : floor)(real * scale);
        number.real = (double)jinja_truncate(run, value_float(whole)).integer / scale;
    } else if (!text_is(method, "common")) {
        jinja_fail(run, "the method of 'round' must be common, ceil or floor");
    } else if (is_whole(number)) {
        return jinja_truncate(run, number);
    } else {
        char digits[MAX_DECIMALS + 320];
        snprintf(digits, sizeof digits, "%.*f", (int)decimals, real);
        number.real = strtod(digits, NULL);
    }
    number.type = TYPE_FLOAT;
    return number;
}

const struct builtin jinja_scalar_filters[] = {
    {"abs", .function = absolute},
    {"capitalize", jinja_call_change_case, .keeps_safe = true, .variant = CASE_CAPITALIZED},
    {"d", fall_back, .params = {"default_value", "boolean"}},
    {"default", fall_back, .params = {"default_value", "boolean"}},
    {"e", .function = escape},
    {"escape", .function = escape},
    {"float", to_float, .params = {"default"}},
    {"format", format, .variadic = true},
    {"indent", indent, {"width", "first", "blank"}, .keeps_safe = true},
    {"int", to_int, .params = {"default"}},
    {"lower", jinja_call_change_case, .keeps_safe = true, .variant = CASE_LOWER},
    {"replace", replace, {"old", "new", "count"}, .required = 2},
    {"round", round_number, .params = {"precision", "method"}},
    {"safe", stringify, .variant = true},
    {"string", stringify, .keeps_safe = true},
    {"title", .function = title},
    {"tojson", jinja_tojson, .params = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", jinja_call_strip, {"chars"}, .keeps_safe = true, .variant = SIDE_BOTH},
    {"upper", jinja_call_change_case, .keeps_safe = true, .variant = CASE_UPPER},
    {0},
};
