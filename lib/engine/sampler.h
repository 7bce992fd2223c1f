/* Picks the next token. The result depends only on the logits, the settings and the tokens so far:
 * the noise is a function of the seed, the choice and the position. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct token_bias {
    int32_t token; /* within the vocabulary */
    float bias;
};

/* Applied in transformers' order: biases, penalties, temperature, top-k, top-p, min-p. */
struct sampling {
    float temperature; /* 0: the likeliest token, and the lowest id among equals */
    float top_p, min_p;
    int top_k; /* 0 or less: all */
    float repetition_penalty, presence_penalty, frequency_penalty;
    int choice; /* which of a request's answers this is */
    uint64_t seed;
    struct token_bias *biases;
    int bias_count;
};

#define SAMPLING_GREEDY ((struct sampling){.top_p = 1, .repetition_penalty = 1})

struct history {
    const int32_t *tokens;
    int count, prompt_count;
    const int32_t *banned; /* these cannot come next; they may lie beyond the vocabulary */
    int banned_count;
};

struct token_score {
    int32_t token;
    float logprob;
};

/* Working memory for one thread. It carries nothing from one call to the next. */
struct sampler;

/* NULL when memory runs out. */
struct sampler *sampler_new(int vocab);
void sampler_free(struct sampler *sampler);

/* Returns -1 if the logits hold a NaN or their largest is infinite. */
int32_t sampler_pick(struct sampler *sampler, const float *logits, const struct sampling *sampling,
                     struct history history);

/* Writes the model's own log-probability of `token`, and after it those of the `top` likeliest
 * tokens, in order, the lower id first among equals. `top` is at most the vocabulary's size.
 * Returns false where sampler_pick would return -1. */
bool sampler_score(struct sampler *sampler, const float *logits, int32_t token, int top,
                   struct token_score *scores);
