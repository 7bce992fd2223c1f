/* Random prompts of a chosen length, and the requests that carry them. */
#pragma once

#include "lib/base/json.h"

/* What every request of a run has in common. */
struct target {
    const char *url, *api_key, *model;
    bool chat;
    bool text;                   /* words, not token ids */
    double word_tokens, framing; /* for words: the tokens of each, and those that the server adds */
    double timeout;
};

/* The two parts count ids or words. Equal seeds give equal parts, and others unrelated ones. */
struct random_prompt {
    uint64_t prefix_seed, own_seed;
    int prefix, own;
};

/* A seed of its own for each `branch` of `seed`. */
uint64_t prompt_seed(uint64_t seed, uint64_t branch);
/* From 0 up to 1. */
double prompt_uniform(uint64_t seed);

/* Sets the lengths that make a prefix and an own part of so many tokens, as nearly as words can.
 * Fails if the server's framing leaves no room. */
bool prompt_size(const struct target *target, int prefix_tokens, int own_tokens,
                 struct random_prompt *prompt, struct error *err);

/* The body of a greedy, streamed request for exactly `output_tokens`. NULL when memory runs out. */
cJSON *prompt_request(const struct target *target, const struct random_prompt *prompt,
                      int output_tokens);
