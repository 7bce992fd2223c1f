/* A word is cut into runs that no merge can cross. That keeps the heap small and lets the cache
 * work even for SentencePiece models, whose whole text is one word. */
#include "lib/text/tokenizer/bpe.h"

#include <stdlib.h>

#include "lib/base/map.h"

enum { NONE = -1, TEXT_PER_CACHE_ENTRY = 32, MAX_CACHE_ENTRIES = 1 << 15 };

/* A node of the run's linked list. */
struct bpe_symbol {
    int32_t id, previous, next;
    uint32_t rank; /* of its pair with the next; a heap entry that disagrees is stale */
};

struct bpe_cached {
    uint8_t length, count;
    char text[30];
    int32_t ids[8];
};

static bool is_allowed(const struct bpe_encoder *e, int32_t id) {
    return !e->forbidden || !(vocab_flags(&e->bpe->vocab, id) & e->forbidden);
}

/* The caller has made room. */
static void heap_push(struct bpe_encoder *e, uint64_t key) {
    size_t at = e->heap_count++;
    for (; at && key < e->heap[(at - 1) / 2]; at = (at - 1) / 2)
        e->heap[at] = e->heap[(at - 1) / 2];
    e->heap[at] = key;
}

static uint64_t heap_pop(struct bpe_encoder *e) {
    uint64_t *heap = e->heap, least = heap[0], key = heap[--e->heap_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < e->heap_count; at = child) {
        child += child + 1 < e->heap_count && heap[child + 1] < heap[child];
        if (key <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = key;
    return least;
}

/* Queues the pair that begins at symbol `at`, by rank and then from the left. */
static void queue_pair(struct bpe_encoder *e, int32_t at) {
    const struct merges *merges = &e->bpe->merges;
    struct bpe_symbol *left = &e->symbols[at];
    left->rank = left->next == NONE ? MERGES_NO_RANK
                                    : merges_rank(merges, left->id, e->symbols[left->next].id);
    if (left->rank != MERGES_NO_RANK && is_allowed(e, merges->results[left->rank]))
        heap_push(e, (uint64_t)left->rank << 32 | (uint32_t)at);
}

static void join_pair(struct bpe_encoder *e, int32_t at) {
    struct bpe_symbol *left = &e->symbols[at], *right = &e->symbols[left->next];
    left->id = e->bpe->merges.results[left->rank];
    left->next = right->next;
    right->rank = MERGES_NO_RANK;
    if (left->next != NONE)
        e->symbols[left->next].previous = at;
    if (left->previous != NONE)
        queue_pair(e, left->previous);
    queue_pair(e, at);
}

/* Merges the first `count` symbols and appends what is left of them. */
static bool merge_symbols(struct bpe_encoder *e, int32_t count) {
    /* Each pair is queued once, and each join takes one entry and adds at most two. */
    if (!array_reserve(e->heap, e->heap_capacity, 2 * (size_t)count))
        return error_memory(e->err);
    for (int32_t at = 0; at < count; at++) {
        e->symbols[at].previous = at - 1;
        e->symbols[at].next = at + 1 < count ? at + 1 : NONE;
        queue_pair(e, at);
    }
    while (e->heap_count) {
        uint64_t key = heap_pop(e);
        int32_t at = (int32_t)(uint32_t)key;
        if (e->symbols[at].rank == key >> 32)
            join_pair(e, at);
    }
    for (int32_t at = 0; at != NONE; at = e->symbols[at].next)
        if (!token_list_add(e->out, &e->symbols[at].id, 1, e->err))
            return false;
    return true;
}

/* The one entry that may hold `run`; NULL if memory is short, which only costs time. */
static struct bpe_cached *cache_entry(struct bpe_encoder *e, struct slice run) {
    if (!e->cache) {
        e->cache_size = MIN(e->text_length / TEXT_PER_CACHE_ENTRY + 1, MAX_CACHE_ENTRIES);
        e->cache = calloc(e->cache_size, sizeof *e->cache);
    }
    uint64_t hash = (uint32_t)map_hash(run.text, run.length);
    return e->cache ? &e->cache[hash * e->cache_size >> 32] : NULL;
}

/* Turns the gathered symbols, which spell `run`, into tokens. */
static bool finish_run(struct bpe_encoder *e, struct slice run) {
    size_t symbols = e->symbol_count, first = e->out->count;
    e->symbol_count = 0;
    if (symbols <= 1)
        return !symbols || token_list_add(e->out, &e->symbols[0].id, 1, e->err);

    struct bpe_cached *cached = run.length <= sizeof cached->text ? cache_entry(e, run) : NULL;
    if (cached && cached->length == run.length && !memcmp(cached->text, run.text, run.length))
        return token_list_add(e->out, cached->ids, cached->count, e->err);
    if (!merge_symbols(e, (int32_t)symbols))
        return false;
    size_t count = e->out->count - first;
    if (cached && count <= COUNT_OF(cached->ids)) {
        cached->length = run.length;
        cached->count = count;
        memcpy(cached->text, run.text, run.length);
        memcpy(cached->ids, e->out->ids + first, count * sizeof *cached->ids);
    }
    return true;
}

static bool add_symbol(struct bpe_encoder *e, int32_t id) {
    if (!array_reserve(e->symbols, e->symbol_capacity, e->symbol_count + 1))
        return error_memory(e->err);
    e->symbols[e->symbol_count++].id = id;
    return true;
}

static int32_t find_in_model(const struct bpe_encoder *e, struct slice text) {
    int32_t id = vocab_find(&e->bpe->vocab, text);
    return vocab_flags(&e->bpe->vocab, id) & TOKEN_IN_MODEL && is_allowed(e, id) ? id : NONE;
}

static int32_t find_character(const struct bpe_encoder *e, int32_t code, struct slice text) {
    if (code >= BPE_TABLED_CHARS)
        return find_in_model(e, text);
    int32_t id = e->bpe->char_ids[code] - 1;
    return is_allowed(e, id) ? id : NONE;
}

/* Adds the unknown token if one is owed. */
static bool settle_unknown(struct bpe_encoder *e, bool *owed) {
    if (!*owed)
        return true;
    *owed = false;
    if (e->bpe->unknown_is_missing)
        return error_fail(e->err, "the text needs the 'unk_token', which the vocabulary lacks");
    return e->bpe->unknown_id == NONE || add_symbol(e, e->bpe->unknown_id);
}

/* A character with no token gives its bytes or, failing that, owes the unknown token. As in
 * `tokenizers`, bytes do not settle that debt, so the unknown token comes after them. */
static bool add_missing(struct bpe_encoder *e, struct slice character, bool *owed) {
    const uint8_t *bytes = (const uint8_t *)character.text;
    for (size_t i = 0; i < character.length; i++) {
        if (e->bpe->byte_ids[bytes[i]] == NONE) {
            bool ok = e->bpe->fuse_unknown || settle_unknown(e, owed);
            *owed = true;
            return ok;
        }
    }
    for (size_t i = 0; i < character.length; i++)
        if (!add_symbol(e, e->bpe->byte_ids[bytes[i]]))
            return false;
    return true;
}

bool bpe_encode(struct bpe_encoder *e, struct slice word) {
    if (word.length > INT32_MAX)
        return error_fail(e->err, "the text has a word of more than 2 GiB");
    int32_t whole = e->bpe->ignore_merges ? find_in_model(e, word) : NONE;
    if (whole != NONE)
        return token_list_add(e->out, &whole, 1, e->err);

    size_t run_start = 0;
    int32_t last = NONE; /* the character before, if it has a token */
    bool owed = false;
    for (size_t at = 0; at < word.length;) {
        struct character c = slice_char_at(word, at);
        struct slice text = slice_cut(word, at, at + c.size);
        int32_t id = find_character(e, c.code, text);
        if (id != NONE && last != NONE && !merges_may_join(&e->bpe->merges, last, c.code)) {
            if (!finish_run(e, slice_cut(word, run_start, at)))
                return false;
            run_start = at;
        }
        bool ok = id == NONE ? add_missing(e, text, &owed)
                             : settle_unknown(e, &owed) && add_symbol(e, id);
        if (!ok)
            return false;
        last = id == NONE ? NONE : c.code;
        at += c.size;
    }
    return settle_unknown(e, &owed) && finish_run(e, slice_cut(word, run_start, word.length));
}

void bpe_encoder_release(struct bpe_encoder *e) {
    free(e->symbols);
    free(e->heap);
    free(e->cache);
    *e = (struct bpe_encoder){0};
}
