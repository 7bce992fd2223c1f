/* The model's merge rules: which pairs of tokens join, in what order, and into what. */
#pragma once

#include "lib/text/tokenizer/vocab.h"

enum { MERGES_MAX = 1 << 22, MERGES_NO_RANK = MERGES_MAX };

struct merges {
    uint64_t *slots; /* open addressing: both ids and the rank in one word */
    size_t slot_mask;
    uint64_t seed;
    int32_t *results;   /* by rank: the token that the pair becomes */
    uint8_t *junctions; /* a Bloom filter of the character pairs that meet in some rule */
};

/* Reads the model's `merges` array. A zeroed or partly loaded table is safe to release. */
bool merges_load(struct merges *merges, struct table table, const struct vocab *vocab,
                 struct error *err);
void merges_release(struct merges *merges);

/* Lower ranks join first. MERGES_NO_RANK if the pair never joins. */
uint32_t merges_rank(const struct merges *merges, int32_t left, int32_t right);
/* False only if no rule joins a token that ends in the character `last` to one that begins with
 * `first`. The text on the two sides of such a place can be merged apart. */
bool merges_may_join(const struct merges *merges, int32_t last, int32_t first);
