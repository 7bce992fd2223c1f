/* The `model` of a tokenizer.json: byte-pair encoding of one word. */
#pragma once

#include "lib/text/tokenizer/merges.h"

enum { BPE_TABLED_CHARS = 0x10000 };

struct bpe {
    struct vocab vocab;
    struct merges merges;
    int32_t *char_ids;       /* id + 1 of each character in the table, or 0 */
    int32_t byte_ids[256];   /* of <0x00> to <0xFF> under byte_fallback; otherwise -1 */
    int32_t unknown_id;      /* or -1: an unknown character then gives no token */
    bool unknown_is_missing; /* the file names one that it lacks, an error only once needed */
    bool fuse_unknown, ignore_merges;
};

/* One call's working memory. Set the first five fields and zero the rest. */
struct bpe_encoder {
    const struct bpe *bpe;
    size_t text_length; /* of all words together; it sizes the cache */
    unsigned forbidden; /* tokens with any of these flags are passed over */
    struct token_list *out;
    struct error *err;

    struct bpe_symbol *symbols;
    size_t symbol_count, symbol_capacity;
    uint64_t *heap;
    size_t heap_count, heap_capacity;
    struct bpe_cached *cache;
    size_t cache_size;
};

/* `spare` is as for vocab_load. A zeroed or partly loaded model is safe to release. */
bool bpe_load(struct bpe *bpe, const cJSON *json, const struct tables *tables, size_t spare,
              struct error *err);
void bpe_release(struct bpe *bpe);

/* Appends the word's ids to the encoder's list, in O(n log n) time. */
bool bpe_encode(struct bpe_encoder *encoder, struct slice word);
void bpe_encoder_release(struct bpe_encoder *encoder);
