/* The attributes of Python's types, and the methods of lists and dicts. */
#include "lib/text/jinja/builtin.h"

static struct value get(struct run *run, const struct call *call) {
    struct value found = jinja_dict_get(run, call->self.dict, call->arg[0]);
    return value_or(found, value_or(call->arg[1], VALUE_NONE));
}

enum { VIEW_ITEMS, VIEW_KEYS, VIEW_VALUES };

static struct value view(struct run *run, const struct call *call) {
    const struct dict *dict = call->self.dict;
    if (call->variant == VIEW_ITEMS)
        return value_list(TYPE_VIEW, jinja_dict_items(run, dict));
    return value_list(TYPE_VIEW, call->variant == VIEW_KEYS ? dict->keys : dict->values);
}

/* Nothing can change a list or a dict, so each is its own copy. */
static struct value copy(struct run *run, const struct call *call) {
    (void)run;
    return call->self;
}

static struct value count(struct run *run, const struct call *call) {
    int64_t found = 0;
    for (int i = 0; i < call->self.list.count; i++)
        found += jinja_equal(run, list_at(call->self.list, i), call->arg[0]);
    return value_int(found);
}

static struct value index_of(struct run *run, const struct call *call) {
    for (int i = 0; i < call->self.list.count; i++)
        if (jinja_equal(run, list_at(call->self.list, i), call->arg[0]))
            return value_int(i);
    jinja_fail(run, "'index' found no such item");
}

static const struct builtin dict_methods[] = {
    {"copy", .function = copy},
    {"get", get, {"", ""}, .required = 1},
    {"items", view, .variant = VIEW_ITEMS},
    {"keys", view, .variant = VIEW_KEYS},
    {"values", view, .variant = VIEW_VALUES},
    {0},
};

/* A tuple has all but the first. */
static const struct builtin list_methods[] = {
    {"copy", .function = copy},
    {"count", count, {""}, .required = 1},
    {"index", index_of, {""}, .required = 1},
    {0},
};

#define NUMBER_ATTRIBUTES                                                                      \
    "as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag " \
    "is_integer numerator real to_bytes "

/* Each name in the two strings is followed by a space. */
static const struct attributes {
    const struct builtin *methods;
    const char *forbidden; /* they change the value, so the sandbox makes them undefined */
    const char *unsupported;
} attributes[TYPE_FUNCTION + 1] = {
    [TYPE_BOOL] = {.unsupported = NUMBER_ATTRIBUTES},
    [TYPE_INT] = {.unsupported = NUMBER_ATTRIBUTES},
    [TYPE_FLOAT] = {.unsupported = NUMBER_ATTRIBUTES},
    [TYPE_BIG_INT] = {.unsupported = NUMBER_ATTRIBUTES},
    [TYPE_STRING] = {jinja_string_methods,
                     .unsupported = "casefold center encode expandtabs format_map isalnum isascii "
                                    "isdecimal isidentifier isnumeric isprintable istitle ljust "
                                    "maketrans rjust swapcase translate zfill "},
    [TYPE_LIST] = {list_methods,
                   .forbidden = "append clear extend insert pop remove reverse sort "},
    [TYPE_TUPLE] = {.methods = list_methods + 1},
    [TYPE_RANGE] = {list_methods + 1, .unsupported = "start step stop "},
    [TYPE_VIEW] = {.unsupported = "isdisjoint mapping "},
    [TYPE_GENERATOR] = {.unsupported = "close send throw "},
    [TYPE_DICT] = {dict_methods, "clear pop popitem setdefault update ", "fromkeys "},
    [TYPE_MACRO] = {.unsupported = "arguments caller catch_kwargs catch_varargs name "},
    [TYPE_FUNCTION] = {.unsupported = "fromkeys "},
};

static bool is_listed(const char *names, struct text name) {
    for (const char *end; names && (end = strchr(names, ' ')); names = end + 1)
        if (end - names == name.length && !memcmp(names, text_bytes(name), name.length))
            return true;
    return false;
}

struct value jinja_find_method(struct run *run, struct value self, struct text name) {
    const struct attributes *known = &attributes[self.type];
    const struct builtin *method = known->methods ? jinja_find_builtin(known->methods, name) : NULL;
    if (method && self.safe)
        jinja_refuse(run, "the method '%s' of a safe string", method->name);
    if (method)
        return jinja_bind(run, method, self);
    if (is_listed(known->unsupported, name))
        jinja_refuse(run, "the attribute '%.*s' of %s", TEXT_SHOWN(name), jinja_type_name(self));
    return is_listed(known->forbidden, name) ? value_undefined(name) : VALUE_ABSENT;
}
