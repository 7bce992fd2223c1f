#include "lib/text/tokenizer/vocab.h"

#include <stdlib.h>

#include "lib/base/map.h"

/* A slot holds the id under a tag from the hash, which spares most comparisons. A tag is never 0,
 * which marks a free slot. */
enum { ID_MASK = VOCAB_MAX_IDS - 1 };

static uint32_t tag_of(uint64_t hash) {
    return ((uint32_t)(hash >> 32) | VOCAB_MAX_IDS) & ~(uint32_t)ID_MASK;
}

/* The slot that holds the spelling, or the free one where it belongs. */
static uint32_t *probe(const struct vocab *vocab, struct slice spelling, uint64_t hash) {
    for (size_t i = hash;; i++) {
        uint32_t *slot = &vocab->slots[i & vocab->slot_mask];
        uint32_t id = *slot ^ tag_of(hash);
        if (!*slot || (id <= ID_MASK && slice_equal(vocab_spelling(vocab, (int32_t)id), spelling)))
            return slot;
    }
}

int32_t vocab_find(const struct vocab *vocab, struct slice spelling) {
    uint32_t slot = *probe(vocab, spelling, map_hash(spelling.text, spelling.length));
    return slot ? (int32_t)(slot & ID_MASK) : -1;
}

static bool extend(struct vocab *vocab, size_t size) {
    if (size <= vocab->size)
        return true;
    if (!array_reserve(vocab->entries, vocab->capacity, size))
        return false;
    memset(vocab->entries + vocab->size, 0, (size - vocab->size) * sizeof *vocab->entries);
    vocab->size = size;
    return true;
}

bool vocab_add(struct vocab *vocab, struct slice spelling, int32_t id, unsigned flags,
               struct error *err) {
    if (spelling.length > VOCAB_MAX_TOKEN_BYTES)
        return error_fail(err, "the token '%.40s...' is longer than the limit of %d bytes",
                          spelling.text, VOCAB_MAX_TOKEN_BYTES);
    if (id < 0 || id >= VOCAB_MAX_IDS)
        return error_fail(err, "the id of '%.100s' must be a whole number from 0 to %d",
                          spelling.text, VOCAB_MAX_IDS - 1);
    if (vocab_flags(vocab, id))
        return error_fail(err, "'%.100s' has the id %d, which another token has too", spelling.text,
                          id);
    if (!extend(vocab, (size_t)id + 1))
        return error_memory(err);

    uint64_t hash = map_hash(spelling.text, spelling.length);
    uint32_t *slot = probe(vocab, spelling, hash);
    if (*slot)
        return error_fail(err, "the token '%.100s' appears twice", spelling.text);
    *slot = tag_of(hash) | (uint32_t)id;
    vocab->entries[id] =
        (struct vocab_entry){vocab->spellings.length, spelling.length, flags | TOKEN_KNOWN};
    vocab->count++;
    buf_add(&vocab->spellings, spelling.text, spelling.length);
    return buf_check(&vocab->spellings, err);
}

bool vocab_load(struct vocab *vocab, struct table table, size_t spare, struct error *err) {
    if (!table.at)
        return error_fail(err, "'vocab' must be an object");
    size_t room = table.count + spare, slots = 16;
    while (slots < MIN(room, VOCAB_MAX_IDS) * 2)
        slots *= 2;
    vocab->slots = calloc(slots, sizeof *vocab->slots);
    vocab->slot_mask = slots - 1;
    if (!vocab->slots)
        return error_memory(err);

    struct buf spelling = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < table.count; i++) {
        int32_t id;
        ok = table_read_token(&table, &spelling, &id, err) &&
             vocab_add(vocab, slice_of_buf(&spelling), id, TOKEN_IN_MODEL, err);
    }
    buf_release(&spelling);
    return ok;
}

void vocab_release(struct vocab *vocab) {
    buf_release(&vocab->spellings);
    free(vocab->entries);
    free(vocab->slots);
    *vocab = (struct vocab){0};
}
