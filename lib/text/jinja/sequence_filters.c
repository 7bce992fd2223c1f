/* Filters on what can be iterated over. */
#include "lib/text/jinja/builtin.h"

#define NO_ITEM value_undefined((struct text){0})

/* Follows a path such as "function.arguments.0" from `item`. Unless `fallback` is absent or none,
 * it replaces each undefined step. */
static struct value follow(struct run *run, struct value item, struct value path,
                           struct value fallback) {
    for (bool more = is_given(path); more;) {
        struct value key = path;
        more = false;
        if (path.type == TYPE_STRING) {
            const char *bytes = text_bytes(path.text), *dot = memchr(bytes, '.', path.text.length);
            more = dot;
            key.text.length = more ? dot - bytes : path.text.length;
            path.text = text_from(path.text, key.text.length + more);
            run_scan(run, key.text.length);
            if (char_among(text_at(key.text, 0), "0123456789"))
                key = value_or(jinja_parse_number(run, key.text), key);
        }
        item = jinja_item(run, item, key);
        if (item.type == TYPE_UNDEFINED && is_given(fallback))
            item = fallback;
    }
    return item;
}

/* What `path` leads to from each item, in lower case if that is a string and `fold` is set. */
static struct list pluck(struct run *run, struct list items, struct value path, bool fold) {
    struct list keys = {0};
    for (int i = 0; i < items.count; i++) {
        struct value key = follow(run, list_at(items, i), path, VALUE_ABSENT);
        if (fold && key.type == TYPE_STRING)
            key.text = jinja_change_case(run, key.text, CASE_LOWER);
        jinja_push(run, &keys, key);
    }
    return keys;
}

static struct value length(struct run *run, const struct call *call) {
    return value_int(jinja_length(run, call->self));
}

static struct value to_list(struct run *run, const struct call *call) {
    return value_list(TYPE_LIST, jinja_items(run, call->self));
}

static struct value first(struct run *run, const struct call *call) {
    if (call->self.type == TYPE_STRING)
        return jinja_item(run, value_string(call->self.text), value_int(0));
    struct list items = jinja_items(run, call->self);
    if (!items.count)
        return NO_ITEM;
    jinja_unread(call->self, list_from(items, 1));
    return list_at(items, 0);
}

static struct value last(struct run *run, const struct call *call) {
    if (!jinja_has_length(call->self))
        jinja_fail_type(run, "take the last item of", call->self);
    return jinja_item(run, call->self.type == TYPE_STRING ? call->self : to_list(run, call),
                      value_int(-1));
}

static struct value reverse(struct run *run, const struct call *call) {
    if (call->self.type == TYPE_STRING)
        return jinja_slice(run, call->self, VALUE_NONE, VALUE_NONE, value_int(-1));
    struct list items = list_reversed(jinja_items(run, call->self));
    if (call->self.type == TYPE_GENERATOR)
        return value_list(TYPE_LIST, items);
    return jinja_new_generator(run, items);
}

static struct value join(struct run *run, const struct call *call) {
    struct list items = pluck(run, jinja_items(run, call->self), call->arg[1], false);
    return value_string(jinja_join(run, items, jinja_str(run, value_or(call->arg[0], NO_ITEM))));
}

static struct value sum(struct run *run, const struct call *call) {
    struct list items = pluck(run, jinja_items(run, call->self), call->arg[0], false);
    struct value total = value_or(call->arg[1], value_int(0));
    if (total.type == TYPE_STRING)
        jinja_fail(run, "cannot sum strings; use 'join'");
    for (int i = 0; i < items.count; i++)
        total = jinja_calculate(run, OP_ADD, total, list_at(items, i));
    return total;
}

/* The variant is the comparison that a better item wins. */
static struct value extreme(struct run *run, const struct call *call) {
    struct list items = jinja_items(run, call->self);
    struct list keys = pluck(run, items, call->arg[1], !jinja_truth(call->arg[0]));
    int best = 0;
    for (int i = 1; i < items.count; i++)
        if (jinja_compare(run, call->variant, list_at(keys, i), list_at(keys, best)))
            best = i;
    return items.count ? list_at(items, best) : NO_ITEM;
}

static struct value unique(struct run *run, const struct call *call) {
    struct list items = jinja_items(run, call->self);
    struct list keys = pluck(run, items, call->arg[1], !jinja_truth(call->arg[0]));
    struct dict seen = {0};
    for (int i = 0; i < items.count; i++)
        if (jinja_dict_get(run, &seen, list_at(keys, i)).type == TYPE_ABSENT)
            jinja_dict_put(run, &seen, list_at(keys, i), list_at(items, i));
    return jinja_new_generator(run, seen.values);
}

static struct value sort(struct run *run, const struct call *call) {
    struct value path = call->arg[2];
    if (path.type == TYPE_STRING &&
        jinja_find(run, path.text, jinja_text(run, ",")) != TEXT_NOT_FOUND)
        jinja_refuse(run, "sorting by several attributes");
    struct list items = jinja_items(run, call->self), wrapped = {0};
    struct list keys = pluck(run, items, path, !jinja_truth(call->arg[1]));
    /* Jinja puts each key in a list, so keys that are equal need have no order. */
    for (int i = 0; i < keys.count; i++)
        jinja_push(run, &wrapped, value_list(TYPE_LIST, list_slice(keys, i, 1, 1)));
    bool descending = jinja_need_int(run, value_or(call->arg[0], value_int(0)));
    return value_list(TYPE_LIST, jinja_sort(run, items, wrapped, descending));
}

static struct value dictsort(struct run *run, const struct call *call) {
    struct list items = jinja_dict_items(run, jinja_need_dict(run, call->self));
    struct text by =
        jinja_need_text(run, value_or(call->arg[1], value_string(jinja_text(run, "key"))));
    if (!text_is(by, "key") && !text_is(by, "value"))
        jinja_fail(run, "'dictsort' sorts by key or by value");
    struct list keys =
        pluck(run, items, value_int(text_is(by, "value")), !jinja_truth(call->arg[0]));
    bool descending = jinja_need_int(run, value_or(call->arg[2], value_int(0)));
    return value_list(TYPE_LIST, jinja_sort(run, items, keys, descending));
}

static struct value pairs(struct run *run, const struct call *call) {
    if (call->self.type == TYPE_UNDEFINED)
        return jinja_new_generator(run, (struct list){0});
    return jinja_new_generator(run, jinja_dict_items(run, jinja_need_dict(run, call->self)));
}

/* For map and select, anything false is empty. */
static struct list items_if_any(struct run *run, struct value value) {
    return jinja_truth(value) ? jinja_items(run, value) : (struct list){0};
}

/* Applies the filter or test that the first of `args` names, with the rest of them. */
static struct value apply(struct run *run, const struct builtin *need(struct run *, struct text),
                          struct value item, struct args args) {
    const struct builtin *builtin = need(run, jinja_need_text(run, list_at(args.positional, 0)));
    args.positional = list_from(args.positional, 1);
    return jinja_call_builtin(run, builtin, item, &args);
}

static struct value map(struct run *run, const struct call *call) {
    struct list items = items_if_any(run, call->self), mapped = {0};
    bool by_filter = call->args->positional.count;
    int named = 1 + (call->arg[1].type != TYPE_ABSENT);
    if (!by_filter && (call->arg[0].type == TYPE_ABSENT || call->args->named.keys.count != named))
        jinja_fail(run, "'map' takes a filter, or an attribute and a default");
    for (int i = 0; i < items.count; i++)
        jinja_push(run, &mapped,
                   by_filter ? apply(run, jinja_need_filter, list_at(items, i), *call->args)
                             : follow(run, list_at(items, i), call->arg[0], call->arg[1]));
    return jinja_new_generator(run, mapped);
}

enum { SELECT_REJECTS = 1, SELECT_BY_ATTRIBUTE = 2 };

static struct value select_items(struct run *run, const struct call *call) {
    struct list items = items_if_any(run, call->self), kept = {0};
    struct args args = *call->args;
    if (call->variant & SELECT_BY_ATTRIBUTE)
        args.positional = list_from(args.positional, 1);
    for (int i = 0; i < items.count; i++) {
        struct value verdict = follow(run, list_at(items, i), call->arg[0], VALUE_ABSENT);
        if (args.positional.count)
            verdict = apply(run, jinja_need_test, verdict, args);
        run_steps(run, 1);
        if (jinja_truth(verdict) != (call->variant & SELECT_REJECTS))
            jinja_push(run, &kept, list_at(items, i));
    }
    return jinja_new_generator(run, kept);
}

const struct builtin jinja_sequence_filters[] = {
    {"count", .function = length},
    {"dictsort", dictsort, .params = {"case_sensitive", "by", "reverse"}},
    {"first", .function = first},
    {"items", .function = pairs},
    {"join", join, .params = {"d", "attribute"}},
    {"last", .function = last},
    {"length", .function = length},
    {"list", .function = to_list},
    {"map", map, {"attribute", "default"}, .variadic = true},
    {"max", extreme, {"case_sensitive", "attribute"}, .variant = OP_GREATER},
    {"min", extreme, {"case_sensitive", "attribute"}, .variant = OP_LESS},
    {"reject", select_items, .variadic = true, .variant = SELECT_REJECTS},
    {"rejectattr", select_items, {""}, 1, true, .variant = SELECT_REJECTS | SELECT_BY_ATTRIBUTE},
    {"reverse", .function = reverse},
    {"select", select_items, .variadic = true},
    {"selectattr", select_items, {""}, 1, true, .variant = SELECT_BY_ATTRIBUTE},
    {"sort", sort, .params = {"reverse", "case_sensitive", "attribute"}},
    {"sum", sum, .params = {"attribute", "start"}},
    {"unique", unique, .params = {"case_sensitive", "attribute"}},
    {0},
};
