/* Python's `%` operator and str.format, for strings and decimal, hexadecimal and fixed numbers. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "lib/text/jinja/builtin.h"

enum { MAX_PRECISION = 100, FORMAT_STEPS = 100 };

struct spec {
    struct text fill;
    char align; /* one of "<>^", or '=' to fill between the sign and the digits */
    bool plus;
    int64_t width, precision; /* -1 where absent */
    char type;
};

/* Consumes the next byte of `*text` if it is in `set`, and returns it; else NUL. */
static char take(struct text *text, const char *set) {
    char c = text_at(*text, 0);
    if (!char_among(c, set))
        return '\0';
    *text = text_from(*text, 1);
    return c;
}

/* A run of digits, or -1. A huge number saturates at one that every limit refuses. */
static int64_t take_number(struct text *text) {
    int64_t number = -1;
    for (char digit; (digit = take(text, "0123456789"));)
        number = MIN(MAX(number, 0) * 10 + (digit - '0'), INT32_MAX);
    return number;
}

static void take_width_and_precision(struct text *text, struct spec *spec) {
    spec->width = take_number(text);
    spec->precision = -1;
    if (take(text, ".")) {
        int64_t digits = take_number(text);
        spec->precision = MAX(digits, 0);
    }
}

static struct text spell_number(struct run *run, const struct spec *spec, struct value number) {
    char digits[MAX_PRECISION + 320];
    double real = jinja_need_real(run, number);
    const char *sign = signbit(real) && !isnan(real) ? "-" : spec->plus ? "+" : "";
    bool whole = char_among(spec->type, "dx");
    run_steps(run, FORMAT_STEPS);
    if (spec->precision > (whole ? -1 : MAX_PRECISION))
        jinja_refuse(run, "a precision of %" PRId64 " for '%c'", spec->precision, spec->type);
    int precision = spec->precision < 0 ? 6 : (int)spec->precision;
    if (whole) {
        uint64_t bits = jinja_need_int(run, number);
        snprintf(digits, sizeof digits, spec->type == 'd' ? "%s%" PRIu64 : "%s%" PRIx64, sign,
                 real < 0 ? -bits : bits);
    } else {
        snprintf(digits, sizeof digits, spec->type == 'f' ? "%s%.*f" : "%s%.*e", sign, precision,
                 fabs(real));
    }
    struct text text = {0};
    jinja_append_str(run, &text, digits, number.from_user);
    return text;
}

static void write_field(struct run *run, struct text *out, const struct spec *spec,
                        struct value value) {
    struct text body = spec->type == 's' ? jinja_str(run, value) : spell_number(run, spec, value);
    if (spec->type == 's' && spec->precision >= 0)
        body = text_slice(body, 0, jinja_seek(run, body, spec->precision));
    int64_t missing = spec->width < 0 ? 0 : spec->width - (int64_t)jinja_count_codes(run, body);
    int64_t before = spec->align == '<' ? 0 : spec->align == '^' ? missing / 2 : missing;
    size_t sign = spec->align == '=' && char_among(text_at(body, 0), "+-");
    struct text fill = spec->fill.length ? spec->fill : jinja_text(run, " ");
    jinja_append(run, out, text_slice(body, 0, sign));
    jinja_append(run, out, jinja_repeat(run, fill, before));
    jinja_append(run, out, text_from(body, sign));
    jinja_append(run, out, jinja_repeat(run, fill, missing - before));
}

static struct value repr_of(struct run *run, struct value value) {
    struct text text = {0};
    jinja_repr(run, &text, value);
    return value_string(text);
}

/* Moves the text up to the next of the `openers` to `out`; a doubled one stands for itself. Returns
 * the opener, consumed, or NUL at the end. */
static char copy_literal(struct run *run, struct text *out, struct text *format,
                         const char *openers) {
    for (;;) {
        size_t at = 0;
        while (at < format->length && !char_among(text_at(*format, at), openers))
            at++;
        bool doubled = at < format->length && text_at(*format, at + 1) == text_at(*format, at);
        jinja_append(run, out, text_slice(*format, 0, at + doubled));
        *format = text_from(*format, at + doubled);
        char opener = take(format, openers);
        if (!doubled)
            return opener;
    }
}

/* Takes the text before `closer`, and that too. */
static struct text take_until(struct run *run, struct text *format, char closer) {
    const char *bytes = text_bytes(*format), *end = memchr(bytes, closer, format->length);
    if (!end)
        jinja_fail(run, "a format lacks its '%c'", closer);
    struct text inside = text_slice(*format, 0, end - bytes);
    *format = text_from(*format, inside.length + 1);
    return inside;
}

static struct value need_field(struct run *run, struct value value) {
    if (value.type == TYPE_ABSENT)
        jinja_fail(run, "a field of the format has no value");
    return value;
}

static void write_percent_field(struct run *run, struct text *out, struct text *format,
                                struct value value) {
    struct spec spec = {.align = '>'};
    bool zeros = false;
    for (char flag; (flag = take(format, "-+0"));) {
        spec.align = flag == '-' ? '<' : spec.align;
        spec.plus |= flag == '+';
        zeros |= flag == '0';
    }
    take_width_and_precision(format, &spec);
    spec.type = take(format, "srdixfe");
    if (!spec.type)
        jinja_refuse(run, "the conversion '%%%.*s'", TEXT_SHOWN(*format));
    if (spec.type == 'r') {
        value = repr_of(run, value);
        spec.type = 's';
    } else if (char_among(spec.type, "di")) {
        value = jinja_truncate(run, value);
        spec.type = 'd';
    }
    if (zeros && spec.align == '>' && spec.type != 's') {
        spec.fill = jinja_text(run, "0");
        spec.align = '=';
    }
    write_field(run, out, &spec, value);
}

struct text jinja_percent_format(struct run *run, struct text format, struct value values) {
    struct list unused = {0};
    if (values.type == TYPE_TUPLE)
        unused = values.list;
    else
        jinja_push(run, &unused, values);
    struct text out = {0};
    run_steps(run, format.length);
    while (copy_literal(run, &out, &format, "%")) {
        struct value value = unused.count ? list_at(unused, 0) : VALUE_ABSENT;
        if (take(&format, "("))
            value = jinja_dict_get(run, jinja_need_dict(run, values),
                                   value_string(take_until(run, &format, ')')));
        write_percent_field(run, &out, &format, need_field(run, value));
        unused = list_from(unused, MIN(unused.count, 1));
    }
    /* Python takes whatever has items for a mapping, which need not be used. */
    bool mapping = values.type == TYPE_DICT || values.type == TYPE_LIST ||
                   values.type == TYPE_RANGE || values.type == TYPE_UNDEFINED;
    if (unused.count && !mapping)
        jinja_fail(run, "a format has fewer fields than values");
    return out;
}

/* Reads [[fill]align][+][0][width][.precision][type]. */
static struct spec read_brace_spec(struct run *run, struct text whole, struct value value) {
    struct text text = whole;
    struct spec spec = {0};
    size_t first = jinja_seek(run, text, 1);
    if (char_among(text_at(text, first), "<>^")) {
        spec.fill = text_slice(text, 0, first);
        text = text_from(text, first);
    }
    spec.align = take(&text, "<>^");
    bool numeric = is_number(value);
    spec.plus = numeric && take(&text, "+");
    bool zeros = take(&text, "0");
    if (zeros && !spec.fill.length)
        spec.fill = jinja_text(run, "0");
    if (!spec.align)
        spec.align = !numeric ? '<' : zeros ? '=' : '>';
    take_width_and_precision(&text, &spec);
    spec.type = take(&text, numeric ? "dxfe" : "s");
    if (!spec.type)
        spec.type = is_whole(value) ? 'd' : 's';
    if (text.length || (spec.type == 's' && value.type != TYPE_STRING))
        jinja_refuse(run, "the format '%.*s' for %s", TEXT_SHOWN(whole), jinja_type_name(value));
    return spec;
}

/* Consumes a field's name or number. `*next` counts the fields with neither, and is -1 once one had
 * a number, since a format may not have both kinds. */
static struct value take_brace_value(struct run *run, struct text *field, const struct args *args,
                                     int64_t *next) {
    size_t length = 0;
    int64_t index = take_number(field);
    while (index < 0 && (isalnum(text_at(*field, length)) || text_at(*field, length) == '_'))
        length++;
    if (length) {
        struct value name = value_string(text_slice(*field, 0, length));
        *field = text_from(*field, length);
        return jinja_dict_get(run, &args->named, name);
    }
    if (index < 0 ? *next < 0 : *next > 0)
        jinja_fail(run, "a format mixes numbered and unnumbered fields");
    if (index < 0)
        index = (*next)++;
    else
        *next = -1;
    return index < args->positional.count ? list_at(args->positional, index) : VALUE_ABSENT;
}

struct value jinja_brace_format(struct run *run, const struct call *call) {
    struct text format = call->self.text, out = {0};
    int64_t next = 0;
    run_steps(run, format.length);
    for (char brace; (brace = copy_literal(run, &out, &format, "{}"));) {
        if (brace == '}')
            jinja_fail(run, "a format has a single '}'");
        struct text whole = take_until(run, &format, '}'), field = whole;
        struct value value = need_field(run, take_brace_value(run, &field, call->args, &next));
        if (text_at(field, 0) == '!' && char_among(text_at(field, 1), "rs")) {
            value = text_at(field, 1) == 'r' ? repr_of(run, value)
                                             : value_string(jinja_str(run, value));
            field = text_from(field, 2);
        }
        if (field.length && !take(&field, ":"))
            jinja_refuse(run, "the field '{%.*s}'", TEXT_SHOWN(whole));
        struct spec spec = {.type = 's', .width = -1, .precision = -1};
        if (field.length)
            spec = read_brace_spec(run, field, value);
        write_field(run, &out, &spec, value);
    }
    return value_string(out);
}
