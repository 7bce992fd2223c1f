/* Picks the next token. The result depends only on the logits, the settings and the tokens so far:
 * the noise is a function of the seed, the choice and the position. */
#pragma once

#include <stdint.h>

/* Applied in transformers' order: penalties, temperature, top-k, top-p, min-p. */
struct sampling {
    float temperature; /* 0: the likeliest token, and the lowest id among equals */
    float top_p, min_p;
    int top_k; /* 0 or less: all */
    float repetition_penalty, presence_penalty, frequency_penalty;
    int choice; /* which of a request's answers this is */
    uint64_t seed;
};

#define SAMPLING_GREEDY ((struct sampling){.top_p = 1, .repetition_penalty = 1})

struct history {
    const int32_t *tokens;
    int count, prompt_count;
};

/* Working memory for one thread. It carries nothing from one call to the next. */
struct sampler;

/* NULL when memory runs out. */
struct sampler *sampler_new(int vocab);
void sampler_free(struct sampler *sampler);

/* Changes `logits`. Returns -1 if they hold a NaN or their largest is infinite. */
int32_t sampler_pick(struct sampler *sampler, float *logits, const struct sampling *sampling,
                     struct history history);
