/* The global functions. */
#include "lib/text/jinja/builtin.h"

enum { STRFTIME_STEPS = 30 };

static struct value raise_exception(struct run *run, const struct call *call) {
    struct text message = jinja_str(run, call->arg[0]);
    jinja_fail(run, "%.*s", TEXT_SHOWN(message));
}

static struct value range(struct run *run, const struct call *call) {
    int64_t bounds[] = {0, 0, 1}; /* start, stop, step; a single argument is the stop */
    int given = call->args->positional.count;
    for (int i = 0; i < given; i++) {
        int64_t bound = jinja_need_int(run, call->arg[i]);
        if (bound <= INT32_MIN / 2 || bound > INT32_MAX / 2)
            jinja_fail(run, "the argument %lld of 'range' is too large", (long long)bound);
        bounds[given == 1 ? 1 : i] = bound;
    }
    if (!bounds[2])
        jinja_fail(run, "the step of a range cannot be zero");
    int64_t count = count_steps(bounds[0], bounds[1], bounds[2]);
    if (count > JINJA_MAX_RANGE)
        jinja_fail(run, "a range has more than the limit of %d items", JINJA_MAX_RANGE);
    return value_list(TYPE_RANGE, (struct list){NULL, bounds[0], bounds[2], count});
}

static void put_pairs(struct run *run, struct value target, struct list pairs) {
    for (int i = 0; i < pairs.count; i++) {
        struct list pair = jinja_unpack(run, list_at(pairs, i), 2);
        if (target.type == TYPE_NAMESPACE)
            jinja_set_attribute(run, target, list_at(pair, 0), list_at(pair, 1));
        else
            jinja_dict_put(run, target.dict, list_at(pair, 0), list_at(pair, 1));
    }
}

/* The variant is the type: a dict or a namespace. */
static struct value construct(struct run *run, const struct call *call) {
    struct value made = jinja_new_dict(run), initial = call->arg[0];
    made.type = call->variant;
    if (call->args->positional.count > 1)
        jinja_fail(run, "%s takes one positional argument at most", jinja_type_name(made));
    if (initial.type == TYPE_DICT || initial.type == TYPE_UNDEFINED)
        put_pairs(run, made, jinja_dict_items(run, jinja_need_dict(run, initial)));
    else if (initial.type != TYPE_ABSENT)
        put_pairs(run, made, jinja_items(run, initial));
    put_pairs(run, made, jinja_dict_items(run, &call->args->named));
    return made;
}

/* Formats one directive at a time, so that the text between them keeps its marks. */
static struct value strftime_now(struct run *run, const struct call *call) {
    struct text format = jinja_need_text(run, call->arg[0]), percent = jinja_text(run, "%");
    struct text out = {0};
    struct tm local;
    if (!localtime_r(&run->now, &local))
        jinja_fail(run, "the time is out of range");
    for (size_t at; (at = jinja_find(run, format, percent)) != TEXT_NOT_FOUND;) {
        size_t length = 2 + char_among(text_at(format, at + 1), "-_0^");
        char directive[4] = "", field[128];
        memcpy(directive, text_bytes(format) + at, MIN(length, format.length - at));
        if (!char_among(directive[length - 1], "aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyY%"))
            jinja_refuse(run, "the time format '%s'", directive);
        run_steps(run, STRFTIME_STEPS);
        jinja_append(run, &out, text_slice(format, 0, at));
        jinja_append_bytes(run, &out, field, strftime(field, sizeof field, directive, &local),
                           text_marks(format)[at]);
        format = text_from(format, at + length);
    }
    return value_string(jinja_concat(run, out, format));
}

/* A row without a function is defined, as in Jinja, but refuses to be called. */
const struct builtin jinja_functions[] = {
    {"dict", construct, {""}, .variadic = true, .variant = TYPE_DICT},
    {"namespace", construct, {""}, .variadic = true, .variant = TYPE_NAMESPACE},
    {"raise_exception", raise_exception, {"message"}, .required = 1},
    {"range", range, {"", "", ""}, .required = 1},
    {"strftime_now", strftime_now, {"format"}, .required = 1},
    {.name = "cycler"},
    {.name = "joiner"},
    {.name = "lipsum"},
    {0},
};
