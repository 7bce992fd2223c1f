/* Numbers to and from text, as Python spells them. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/text/jinja/value.h"

enum { CONVERSION_STEPS = 30 }; /* what one call of snprintf or strtod costs */

/* A C string without the underscores that stand between digits. */
static const char *plain_spelling(struct run *run, struct text text) {
    char *plain = jinja_alloc(run, text.length + 1), *end = plain;
    run_steps(run, text.length + CONVERSION_STEPS);
    for (size_t i = 0; i < text.length; i++) {
        char c = text_at(text, i);
        if (c != '_' || !isdigit(text_at(text, i - 1)) || !isdigit(text_at(text, i + 1)))
            *end++ = c ? c : '?';
    }
    *end = '\0';
    return plain;
}

struct value jinja_parse_number(struct run *run, struct text text) {
    const char *plain = plain_spelling(run, text);
    char *end;
    if (!*plain || strpbrk(plain, "xX(")) /* C's hexadecimal floats and NaN payloads */
        return VALUE_ABSENT;
    errno = 0;
    int64_t integer = strtoll(plain, &end, 10);
    if (!*end)
        return errno ? (struct value){TYPE_BIG_INT, .text = text} : value_int(integer);
    double real = strtod(plain, &end);
    return *end ? VALUE_ABSENT : value_float(real);
}

struct value jinja_truncate(struct run *run, struct value number) {
    double real = jinja_need_real(run, number);
    if (number.type == TYPE_FLOAT) {
        if (!(fabs(real) < 0x1p63))
            jinja_refuse(run, "making an integer of %g", real);
        number.integer = (int64_t)real;
    }
    number.type = TYPE_INT;
    return number;
}

/* The fewest digits that read back as `real`, with an exponent outside 1e-4 to 1e16. */
static void spell_float(struct run *run, double real, char *out, size_t size) {
    if (!isfinite(real)) {
        snprintf(out, size, "%s", isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    int decimals = 0;
    for (;; decimals++) {
        run_steps(run, CONVERSION_STEPS);
        snprintf(out, size, "%.*e", decimals, real);
        /* At a power of two, the digits above can read back when the nearer ones below do not. */
        double back = strtod(out, NULL);
        char *last = strchr(out, 'e') - 1;
        if (fabs(back) < fabs(real) && *last != '9') {
            ++*last;
            back = strtod(out, NULL);
        }
        if (back == real)
            break;
    }
    int exponent = (int)strtol(strchr(out, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(out, size, "%.*f", MAX(decimals - exponent, 1), real);
}

void jinja_print_number(struct run *run, struct text *out, struct value number) {
    char digits[48];
    run_steps(run, CONVERSION_STEPS);
    if (number.type == TYPE_FLOAT)
        spell_float(run, number.real, digits, sizeof digits);
    else
        snprintf(digits, sizeof digits, "%" PRId64, number.integer);
    jinja_append_str(run, out, digits, number.from_user);
}
