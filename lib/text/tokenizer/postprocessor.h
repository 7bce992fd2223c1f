/* The `post_processor` of a tokenizer.json: the ids, such as BOS and EOS, that wrap one text. */
#pragma once

#include "lib/text/tokenizer/vocab.h"

struct postprocessor {
    struct token_list before, after;
};

/* A zeroed or partly loaded post-processor is safe to release. */
bool postprocessor_load(struct postprocessor *postprocessor, const cJSON *root,
                        const struct vocab *vocab, struct error *err);
void postprocessor_release(struct postprocessor *postprocessor);
