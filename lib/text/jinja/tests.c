/* What can follow `is`. */
#include "lib/text/jinja/builtin.h"

/* Sets of types. An undefined value has a length and items, and can be called, if only to fail. */
#define ONLY(type) (1 << (type))
enum {
    INTEGERS = ONLY(TYPE_INT) | ONLY(TYPE_BIG_INT),
    NUMBERS = INTEGERS | ONLY(TYPE_BOOL) | ONLY(TYPE_FLOAT),
    SEQUENCES = ONLY(TYPE_UNDEFINED) | ONLY(TYPE_STRING) | ONLY(TYPE_LIST) | ONLY(TYPE_TUPLE) |
                ONLY(TYPE_RANGE) | ONLY(TYPE_DICT),
    ITERABLES = SEQUENCES | ONLY(TYPE_VIEW) | ONLY(TYPE_GENERATOR) | ONLY(TYPE_LOOP),
    CALLABLES = ONLY(TYPE_UNDEFINED) | ONLY(TYPE_LOOP) | ONLY(TYPE_MACRO) | ONLY(TYPE_FUNCTION),
};

static struct value has_type(struct run *run, const struct call *call) {
    (void)run;
    return value_bool(call->variant & ONLY(call->self.type));
}

static struct value is_boolean(struct run *run, const struct call *call) {
    (void)run;
    return value_bool(call->self.type == TYPE_BOOL && call->self.integer == call->variant);
}

static struct value compares(struct run *run, const struct call *call) {
    return value_bool(jinja_compare(run, call->variant, call->self, call->arg[0]));
}

/* The variant is the remainder of a division by the argument, or by 2. */
static struct value leaves(struct run *run, const struct call *call) {
    struct value divisor = value_or(call->arg[0], value_int(2));
    struct value rest = jinja_calculate(run, OP_MODULO, call->self, divisor);
    return value_bool(jinja_equal(run, rest, value_int(call->variant)));
}

/* Python promises an identity only to none, true and false. */
static struct value is_same(struct run *run, const struct call *call) {
    struct value a = call->self, b = call->arg[0];
    if (a.type == b.type && a.type != TYPE_NONE && a.type != TYPE_BOOL)
        jinja_refuse(run, "'sameas' on %s", jinja_type_name(a));
    return value_bool(a.type == b.type && jinja_equal(run, a, b));
}

const struct builtin jinja_tests[] = {
    {"boolean", has_type, .variant = ONLY(TYPE_BOOL)},
    {"callable", has_type, .variant = CALLABLES},
    {"defined", has_type, .variant = ~ONLY(TYPE_UNDEFINED)},
    {"float", has_type, .variant = ONLY(TYPE_FLOAT)},
    {"integer", has_type, .variant = INTEGERS},
    {"iterable", has_type, .variant = ITERABLES},
    {"mapping", has_type, .variant = ONLY(TYPE_DICT)},
    {"none", has_type, .variant = ONLY(TYPE_NONE)},
    {"number", has_type, .variant = NUMBERS},
    {"sequence", has_type, .variant = SEQUENCES},
    {"string", has_type, .variant = ONLY(TYPE_STRING)},
    {"undefined", has_type, .variant = ONLY(TYPE_UNDEFINED)},

    {"false", is_boolean, .variant = false},
    {"true", is_boolean, .variant = true},
    {"sameas", is_same, {"other"}, .required = 1},
    {"lower", jinja_call_has_case, .variant = CASE_LOWER},
    {"upper", jinja_call_has_case, .variant = CASE_UPPER},
    {"divisibleby", leaves, {"num"}, .required = 1},
    {"even", leaves, .variant = 0},
    {"odd", leaves, .variant = 1},

    {"==", compares, {""}, .required = 1, .variant = OP_EQUAL},
    {"eq", compares, {""}, .required = 1, .variant = OP_EQUAL},
    {"equalto", compares, {""}, .required = 1, .variant = OP_EQUAL},
    {"!=", compares, {""}, .required = 1, .variant = OP_UNEQUAL},
    {"ne", compares, {""}, .required = 1, .variant = OP_UNEQUAL},
    {"<", compares, {""}, .required = 1, .variant = OP_LESS},
    {"lt", compares, {""}, .required = 1, .variant = OP_LESS},
    {"lessthan", compares, {""}, .required = 1, .variant = OP_LESS},
    {"<=", compares, {""}, .required = 1, .variant = OP_LESS_EQUAL},
    {"le", compares, {""}, .required = 1, .variant = OP_LESS_EQUAL},
    {">", compares, {""}, .required = 1, .variant = OP_GREATER},
    {"gt", compares, {""}, .required = 1, .variant = OP_GREATER},
    {"greaterthan", compares, {""}, .required = 1, .variant = OP_GREATER},
    {">=", compares, {""}, .required = 1, .variant = OP_GREATER_EQUAL},
    {"ge", compares, {""}, .required = 1, .variant = OP_GREATER_EQUAL},
    {"in", compares, {"seq"}, .required = 1, .variant = OP_IN},
    {0},
};
