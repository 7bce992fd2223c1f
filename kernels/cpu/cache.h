/* The CPU's KV cache, and the working memory of attention.
 *
 * A page holds PAGE_TOKENS positions of every layer and KV head, so memory is touched page by page.
 * Keys and values are both stored as panels, which makes attention two ordinary products:
 *   keys    [position / LANES][channel][position % LANES]     a lane owns a position
 *   values  [channel / LANES][position][channel % LANES]      a lane owns a channel */
#pragma once

#include "kernels/cpu/backend.h"

/* Attention runs over segments at fixed absolute positions and merges them in order. The segment
 * length is part of the definition of the bits. */
enum { SEGMENT_TOKENS = 256, SEGMENT_PAGES = SEGMENT_TOKENS / PAGE_TOKENS };

/* A span is a run of rows of one sequence, whose queries share each segment while it is cached. */
struct span {
    int row, rows;
    int first_segment, segments;
    int first_item; /* its place among the segments of all spans */
};

/* One thread's working memory. A "query" is one head of one row. */
struct attention_scratch {
    float *queries;        /* [span queries][head stride] */
    char *totals, *latest; /* a partial for each of those */
    float *scores;         /* [TILE_ROWS][padded_stride(SEGMENT_TOKENS)] */
};

struct cpu_cache {
    struct kv_cache cache;
    char *pages;
    size_t page_bytes, half_bytes; /* a half is one head's keys, or its values, in one page */
    float *scales;                 /* [layers][keys, values][kv_heads] */

    int group;      /* query heads per KV head */
    int head_lines; /* lines per head of values */
    int span_rows;  /* the most rows in a span */
    size_t partial_bytes;
    struct span *spans;
    struct attention_scratch *scratch; /* by thread */
    char *parked;                      /* partials that wait to be merged */
    size_t parked_capacity;
};

static inline struct cpu_cache *cache_of(const struct attention *attention) {
    return (struct cpu_cache *)attention->cache;
}

enum half { KEYS, VALUES };

static inline float cache_scale_of(const struct cpu_cache *cache, int layer, enum half half,
                                   int kv_head) {
    return cache->scales[(layer * 2 + half) * cache->cache.shape.kv_heads + kv_head];
}

/* What turns the kernels' reading of a head's keys or values back into what was written. */
static inline float cache_gain(const struct attention *attention, enum half half, int kv_head) {
    const struct cpu_cache *cache = cache_of(attention);
    return cache_scale_of(cache, attention->layer, half, kv_head) *
           kernel_unit(cache->cache.shape.format);
}

/* The keys of one head in one page. Its values follow at `half_bytes`. */
static inline char *cache_keys(const struct attention *attention, int32_t page, int kv_head) {
    const struct cpu_cache *cache = cache_of(attention);
    size_t head = (size_t)attention->layer * cache->cache.shape.kv_heads + kv_head;
    return cache->pages + page * cache->page_bytes + head * 2 * cache->half_bytes;
}
