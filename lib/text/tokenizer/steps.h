/* What the normalizer, pre-tokenizer, post-processor and decoder have in common in a
 * tokenizer.json: each is absent, one step with a `type`, or a Sequence of steps. */
#pragma once

#include "lib/base/json.h"

enum { STEPS_MAX = 16 };

struct step_type {
    const char *name;
    bool (*read)(void *stage, const cJSON *step, struct error *err); /* NULL: it changes nothing */
};

struct stage_format {
    const char *key;          /* of the stage in the file */
    const char *sequence_key; /* of the steps in a Sequence */
    const struct step_type *types;
    size_t type_count;
};

/* Hands `stage` and each of at most STEPS_MAX steps to the reader of its type, in order. Refuses
 * other types, and puts the stage and type before any message. */
bool steps_read(const cJSON *root, const struct stage_format *format, void *stage,
                struct error *err);

/* Appends a string member that must be there. */
bool steps_read_text(const cJSON *step, const char *key, struct buf *text, struct error *err);
/* The index in `names` of a string member. An absent one leaves `*choice` as it is. */
bool steps_read_choice(const cJSON *step, const char *key, const char *const *names, size_t count,
                       int *choice, struct error *err);

enum prepend_scheme { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER };

/* The options that the Metaspace pre-tokenizer and decoder share. */
bool steps_read_metaspace(const cJSON *step, struct buf *replacement, enum prepend_scheme *scheme,
                          struct error *err);
