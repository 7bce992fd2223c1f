#include "lib/text/tokenizer/steps.h"

#include "lib/text/tokenizer/vocab.h"

struct walk {
    const struct stage_format *format;
    void *stage;
    int steps;
    struct error *err;
};

static bool read_step(struct walk *w, const cJSON *step);

static bool read_sequence(struct walk *w, const cJSON *sequence) {
    const cJSON *steps = json_get(sequence, w->format->sequence_key), *step;
    if (!cJSON_IsArray(steps))
        return error_fail(w->err, "a Sequence needs the array '%s'", w->format->sequence_key);
    cJSON_ArrayForEach(step, steps)
        if (!read_step(w, step))
            return false;
    return true;
}

static bool read_step(struct walk *w, const cJSON *step) {
    const char *name = cJSON_GetStringValue(json_get(step, "type"));
    if (!name)
        return error_fail(w->err, "a step has no 'type'");
    if (str_equal(name, "Sequence"))
        return read_sequence(w, step);
    if (++w->steps > STEPS_MAX)
        return error_fail(w->err, "more than the limit of %d steps", STEPS_MAX);
    for (size_t i = 0; i < w->format->type_count; i++) {
        const struct step_type *type = &w->format->types[i];
        if (str_equal(name, type->name))
            return !type->read || type->read(w->stage, step, w->err) ||
                   error_prefix(w->err, "%s", name);
    }
    return error_fail(w->err, "the type '%.100s' is not supported", name);
}

bool steps_read(const cJSON *root, const struct stage_format *format, void *stage,
                struct error *err) {
    const cJSON *step = json_get(root, format->key);
    struct walk w = {.format = format, .stage = stage, .err = err};
    return !step || read_step(&w, step) || error_prefix(err, "%s", format->key);
}

bool steps_read_text(const cJSON *step, const char *key, struct buf *text, struct error *err) {
    const char *value = cJSON_GetStringValue(json_get(step, key));
    if (!value || strlen(value) > VOCAB_MAX_TOKEN_BYTES)
        return error_fail(err, "'%s' must be a string of at most %d bytes", key,
                          VOCAB_MAX_TOKEN_BYTES);
    json_unpack_string(value, text);
    return buf_check(text, err);
}

bool steps_read_choice(const cJSON *step, const char *key, const char *const *names, size_t count,
                       int *choice, struct error *err) {
    const char *name = names[*choice];
    if (!json_read_string(step, key, &name, err))
        return false;
    for (*choice = 0; (size_t)*choice < count; ++*choice)
        if (str_equal(name, names[*choice]))
            return true;
    return error_fail(err, "the %s '%.100s' is not supported", key, name);
}

bool steps_read_metaspace(const cJSON *step, struct buf *replacement, enum prepend_scheme *scheme,
                          struct error *err) {
    static const char *const schemes[] = {"always", "first", "never"};
    bool add_prefix_space = true; /* the older spelling */
    if (!steps_read_text(step, "replacement", replacement, err) ||
        !json_read_bool(step, "add_prefix_space", &add_prefix_space, err))
        return false;
    if (!replacement->length ||
        slice_char_at(slice_of_buf(replacement), 0).size != replacement->length)
        return error_fail(err, "'replacement' must be one character");
    int choice = add_prefix_space ? PREPEND_ALWAYS : PREPEND_NEVER;
    if (!steps_read_choice(step, "prepend_scheme", schemes, COUNT_OF(schemes), &choice, err))
        return false;
    *scheme = choice;
    return add_prefix_space || choice == PREPEND_NEVER ||
           error_fail(err, "'add_prefix_space' and 'prepend_scheme' disagree");
}
