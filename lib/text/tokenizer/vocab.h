/* Every token's spelling and id, both ways round. A zeroed vocabulary is safe to release. */
#pragma once

#include "lib/text/tokenizer.h"
#include "lib/text/tokenizer/slice.h"
#include "lib/text/tokenizer/tables.h"

enum { VOCAB_ID_BITS = 20, VOCAB_MAX_IDS = 1 << VOCAB_ID_BITS, VOCAB_MAX_TOKEN_BYTES = 4096 };

enum token_flag {
    TOKEN_KNOWN = 1 << 0,
    TOKEN_IN_MODEL = 1 << 1, /* BPE may give it */
    TOKEN_ADDED = 1 << 2,
    TOKEN_SPECIAL = 1 << 3,
    TOKEN_CONTROL = 1 << 4, /* a user's text never gives it */
    TOKEN_LSTRIP = 1 << 5,
    TOKEN_RSTRIP = 1 << 6,
    TOKEN_SINGLE_WORD = 1 << 7,
    TOKEN_NORMALIZED = 1 << 8,
};

struct vocab_entry {
    uint32_t offset; /* in `spellings` */
    uint16_t length, flags;
};

struct vocab {
    struct buf spellings;
    struct vocab_entry *entries; /* by id; zeroed where no token has the id */
    size_t size, capacity;       /* of `entries` */
    size_t count;                /* of tokens */
    /* Open addressing with 4 bytes a slot, where a `struct map` takes 32. */
    uint32_t *slots;
    size_t slot_mask;
};

/* Reads the model's `vocab` object, and leaves room for `spare` calls of vocab_add. */
bool vocab_load(struct vocab *vocab, struct table table, size_t spare, struct error *err);
void vocab_release(struct vocab *vocab);

/* Refuses a spelling or id that is there already. This moves all spellings. */
bool vocab_add(struct vocab *vocab, struct slice spelling, int32_t id, unsigned flags,
               struct error *err);
/* The id, or -1. */
int32_t vocab_find(const struct vocab *vocab, struct slice spelling);

/* 0 for any number that is no token's id. */
static inline unsigned vocab_flags(const struct vocab *vocab, int32_t id) {
    return id >= 0 && (size_t)id < vocab->size ? vocab->entries[id].flags : 0;
}

static inline struct slice vocab_spelling(const struct vocab *vocab, int32_t id) {
    const struct vocab_entry *entry = &vocab->entries[id];
    return (struct slice){.text = buf_str(&vocab->spellings) + entry->offset,
                          .length = entry->length};
}
