#include "lib/text/tokenizer/merges.h"

#include <stdlib.h>

#include "lib/base/map.h"

/* A slot holds the pair above rank + 1, so 0 marks a free one. */
enum { RANK_BITS = 24, RANK_MASK = (1 << RANK_BITS) - 1, JUNCTION_BITS = 1 << 20 };
_Static_assert(2 * VOCAB_ID_BITS + RANK_BITS <= 64, "a slot holds two ids and a rank");

static uint64_t mix(const struct merges *merges, uint64_t key) {
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    uint64_t bits = (key ^ merges->seed) * golden_ratio;
    return (bits ^ bits >> 32) * golden_ratio >> 32;
}

static uint64_t pair_key(int32_t left, int32_t right) {
    return (uint64_t)left << VOCAB_ID_BITS | (uint64_t)right;
}

static uint64_t *probe(const struct merges *merges, uint64_t key) {
    for (size_t i = mix(merges, key);; i++) {
        uint64_t *slot = &merges->slots[i & merges->slot_mask];
        if (!*slot || *slot >> RANK_BITS == key)
            return slot;
    }
}

uint32_t merges_rank(const struct merges *merges, int32_t left, int32_t right) {
    uint64_t slot = *probe(merges, pair_key(left, right));
    return slot ? (uint32_t)(slot & RANK_MASK) - 1 : MERGES_NO_RANK;
}

static size_t junction_bit(const struct merges *merges, int32_t last, int32_t first) {
    return mix(merges, (uint64_t)last << 32 | (uint64_t)first) % JUNCTION_BITS;
}

bool merges_may_join(const struct merges *merges, int32_t last, int32_t first) {
    size_t bit = junction_bit(merges, last, first);
    return merges->junctions[bit / 8] >> bit % 8 & 1;
}

static bool find_token(const struct vocab *vocab, struct slice spelling, int32_t *id,
                       struct error *err) {
    *id = vocab_find(vocab, spelling);
    return *id >= 0 || error_fail(err, "'%.*s' is not in the vocabulary",
                                  (int)MIN(spelling.length, 100), spelling.text);
}

static bool add_rule(struct merges *merges, const struct vocab *vocab, struct slice joined,
                     size_t middle, size_t rank, struct error *err) {
    int32_t left, right;
    if (!find_token(vocab, slice_cut(joined, 0, middle), &left, err) ||
        !find_token(vocab, slice_cut(joined, middle, joined.length), &right, err) ||
        !find_token(vocab, joined, &merges->results[rank], err))
        return false;
    uint64_t key = pair_key(left, right);
    *probe(merges, key) = key << RANK_BITS | (rank + 1);
    if (middle && middle < joined.length) {
        size_t bit = junction_bit(merges, slice_char_before(joined, middle).code,
                                  slice_char_at(joined, middle).code);
        merges->junctions[bit / 8] |= 1 << bit % 8;
    }
    return true;
}

static bool allocate(struct merges *merges, size_t count) {
    size_t slots = 16;
    while (slots < count + count / 2)
        slots *= 2;
    merges->slot_mask = slots - 1;
    merges->seed = map_hash("", 0);
    merges->slots = calloc(slots, sizeof *merges->slots);
    merges->results = calloc(count + 1, sizeof *merges->results);
    merges->junctions = calloc(JUNCTION_BITS / 8, 1);
    return merges->slots && merges->results && merges->junctions;
}

bool merges_load(struct merges *merges, struct table table, const struct vocab *vocab,
                 struct error *err) {
    if (!table.at || table.count > MERGES_MAX)
        return error_fail(err, "'merges' must be an array of at most %d rules", MERGES_MAX);
    if (!allocate(merges, table.count))
        return error_memory(err);

    struct buf joined = {0};
    bool ok = true;
    for (size_t rank = 0; ok && rank < table.count; rank++) {
        size_t middle;
        ok = (table_read_merge(&table, &joined, &middle, err) &&
              add_rule(merges, vocab, slice_of_buf(&joined), middle, rank, err)) ||
             error_prefix(err, "merge %zu", rank + 1);
    }
    buf_release(&joined);
    return ok;
}

void merges_release(struct merges *merges) {
    free(merges->slots);
    free(merges->results);
    free(merges->junctions);
    *merges = (struct merges){0};
}
