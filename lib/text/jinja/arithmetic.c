/* The binary operators that make new values. */
#include <math.h>

#include "lib/text/jinja/value.h"

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

/* Python rounds a quotient down, so a remainder has the sign of the divisor. */
static int64_t floor_remainder(int64_t a, int64_t b) {
    int64_t rest = b == -1 ? 0 : a % b;
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static bool whole_overflows(enum operation op, int64_t a, int64_t b, int64_t *result) {
    switch (op) {
    case OP_ADD:
        return __builtin_add_overflow(a, b, result);
    case OP_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case OP_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case OP_FLOOR_DIVIDE:
        if (b == -1)
            return __builtin_mul_overflow(a, b, result);
        *result = a / b - (floor_remainder(a, b) != a % b);
        return false;
    case OP_MODULO:
        *result = floor_remainder(a, b);
        return false;
    default:
        return power_overflows(a, b, result);
    }
}

static double real_remainder(double a, double b) {
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static double real_quotient(double a, double b) {
    double rest = fmod(a, b), quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0)
        return copysign(0, a / b);
    return floor(quotient) + (quotient - floor(quotient) > 0.5);
}

static double calculate_real(struct run *run, enum operation op, double a, double b) {
    switch (op) {
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_FLOOR_DIVIDE:
        return real_quotient(a, b);
    case OP_MODULO:
        return real_remainder(a, b);
    default:
        if (isfinite(a) && isfinite(b) && !isfinite(pow(a, b)))
            jinja_fail(run, "%g to the power of %g is no finite real number", a, b);
        return pow(a, b);
    }
}

static struct value calculate_numbers(struct run *run, enum operation op, struct value a,
                                      struct value b) {
    double x = jinja_need_real(run, a), y = jinja_need_real(run, b);
    if (y == 0 && (op == OP_DIVIDE || op == OP_FLOOR_DIVIDE || op == OP_MODULO))
        jinja_fail(run, "division by zero");
    if (op == OP_DIVIDE && is_whole(a) && is_whole(b) && fmax(fabs(x), fabs(y)) >= 0x1p53)
        jinja_refuse(run, "'/' on integers beyond 53 bits"); /* Python rounds only the quotient */
    struct value result = value_int(0);
    if (!is_whole(a) || !is_whole(b) || op == OP_DIVIDE || (op == OP_POWER && y < 0))
        result = value_float(calculate_real(run, op, x, y));
    else if (whole_overflows(op, a.integer, b.integer, &result.integer))
        jinja_refuse(run, "arithmetic beyond 64 bits");
    result.from_user = a.from_user || b.from_user;
    return result;
}

static bool is_sequence(struct value value) {
    return value.type == TYPE_STRING || is_list_or_tuple(value);
}

static struct value add_sequences(struct run *run, struct value a, struct value b) {
    if (b.type == TYPE_UNDEFINED)
        jinja_fail_type(run, "add", b);
    if (a.type != b.type)
        jinja_fail(run, "cannot add %s to %s", jinja_type_name(b), jinja_type_name(a));
    if (a.type != TYPE_STRING) {
        jinja_extend(run, &a.list, b.list);
        return a;
    }
    if (a.safe || b.safe) {
        a = jinja_escape(run, a);
        b = jinja_escape(run, b);
    }
    jinja_append(run, &a.text, b.text);
    return a;
}

static struct value repeat(struct run *run, struct value sequence, int64_t times) {
    if (sequence.type == TYPE_STRING) {
        sequence.text = jinja_repeat(run, sequence.text, times);
        return sequence;
    }
    struct list all = {0};
    for (; times > 0 && sequence.list.count; times--)
        jinja_extend(run, &all, sequence.list);
    return value_list(sequence.type, all);
}

struct value jinja_calculate(struct run *run, enum operation op, struct value a, struct value b) {
    if (op == OP_CONCAT)
        return value_string(jinja_concat(run, jinja_str(run, a), jinja_str(run, b)));
    if (op == OP_ADD && is_sequence(a))
        return add_sequences(run, a, b);
    if (op == OP_MULTIPLY && is_sequence(a))
        return repeat(run, a, jinja_need_int(run, b));
    if (op == OP_MULTIPLY && is_sequence(b))
        return repeat(run, b, jinja_need_int(run, a));
    if (op == OP_MODULO && a.type == TYPE_STRING) {
        if (a.safe)
            jinja_refuse(run, "formatting with a safe string");
        return value_string(jinja_percent_format(run, a.text, b));
    }
    return calculate_numbers(run, op, a, b);
}
