/* Creates the KV cache and writes to it. */
#include "kernels/cpu/cache.h"

enum { SPAN_QUERIES = 96, PARKED_BYTES = 32 << 20 };

static bool init_scratch(struct cpu *cpu, const struct cpu_cache *cache,
                         struct attention_scratch *scratch) {
    struct memory *memory = &cpu->memory;
    size_t queries = (size_t)cache->span_rows * cache->group;
    *scratch = (struct attention_scratch){
        .queries = memory_take(memory, queries * cache->head_lines * line_bytes(FORMAT_F32)),
        .totals = memory_take(memory, queries * cache->partial_bytes),
        .latest = memory_take(memory, queries * cache->partial_bytes),
        .scores = memory_take(memory, TILE_ROWS * padded_stride(SEGMENT_TOKENS) * sizeof(float)),
    };
    return scratch->queries && scratch->totals && scratch->latest && scratch->scores;
}

struct kv_cache *cpu_cache_new(struct backend *b, const struct kv_shape *shape) {
    struct cpu *cpu = cpu_of(b);
    struct cpu_cache *cache = memory_take(&cpu->memory, sizeof *cache);
    if (!cache)
        return NULL;
    cache->cache.shape = *shape;
    cache->group = shape->heads / shape->kv_heads;
    cache->head_lines = ceil_div(shape->head_dim, LANES);
    cache->span_rows = max_int(SPAN_QUERIES / cache->group, 1);
    cache->partial_bytes = (cache->head_lines + 1) * line_bytes(FORMAT_F32);
    cache->half_bytes = line_bytes(shape->format) * cache->head_lines * PAGE_TOKENS;
    /* An odd number of heads per page puts a head's successive pages in different cache sets. */
    cache->page_bytes = ((size_t)shape->layers * shape->kv_heads | 1) * 2 * cache->half_bytes;
    cache->spans = memory_take(&cpu->memory, shape->max_rows * sizeof *cache->spans);
    cache->scratch = memory_take(&cpu->memory, cpu->threads * sizeof *cache->scratch);
    if (!cache->spans || !cache->scratch)
        return NULL;
    for (int thread = 0; thread < cpu->threads; thread++)
        if (!init_scratch(cpu, cache, &cache->scratch[thread]))
            return NULL;
    cache->parked_capacity = PARKED_BYTES / cache->partial_bytes;
    cache->parked = memory_take(&cpu->memory, PARKED_BYTES);
    cache->pages = memory_take(&cpu->memory, shape->pages * cache->page_bytes);
    return cache->parked && cache->pages ? &cache->cache : NULL;
}

struct cache_write {
    const struct cpu_tier *tier;
    struct buffer *qkv;
    const struct attention *attention;
    const struct batch *batch;
};

static void prepare_head(const struct cache_write *job, float *head, const struct buffer *norm,
                         int row) {
    const struct attention *attention = job->attention;
    if (norm)
        job->tier->norm(head, head, norm->data, norm->width, attention->norm_eps);
    if (attention->angles)
        job->tier->rotate(head, buffer_row(attention->angles, row), attention->angles->width / 2);
}

static inline void copy_value(char *to, size_t to_index, const char *from, size_t from_index,
                              size_t size) {
    if (size == 2)
        memcpy(to + to_index * 2, from + from_index * 2, 2);
    else
        memcpy(to + to_index * 4, from + from_index * 4, 4);
}

/* `narrowed` has room for a head in FP32. */
static void store_head(const struct cache_write *job, char *keys, int slot, const float *key,
                       const float *value, char *narrowed) {
    const struct cpu_cache *cache = cache_of(job->attention);
    const enum format format = cache->cache.shape.format;
    const size_t channels = cache->cache.shape.head_dim, size = formats[format].size;

    job->tier->narrow(narrowed, key, (int)channels, format);
    size_t first = slot / LANES * channels * LANES + line_slot(format, slot % LANES);
    for (size_t c = 0; c < channels; c++)
        copy_value(keys, first + c * LANES, narrowed, c, size);

    job->tier->narrow(narrowed, value, (int)channels, format);
    char *values = keys + cache->half_bytes;
    for (size_t c = 0; c < channels; c++) {
        size_t line = c / LANES * PAGE_TOKENS + slot;
        copy_value(values, line * LANES + line_slot(format, (int)(c % LANES)), narrowed, c, size);
    }
}

/* An item is one KV head of one row. Rows vary fastest, since neighbours share lines of keys. */
static void write_items(void *context, int first, int end, int thread) {
    const struct cache_write *job = context;
    const struct cpu_cache *cache = cache_of(job->attention);
    const struct kv_shape *shape = &cache->cache.shape;
    const size_t head_dim = shape->head_dim;
    for (int item = first; item < end; item++) {
        int kv_head = item / job->batch->count, index = item % job->batch->count;
        struct row row = job->batch->rows[index];
        float *heads = buffer_row(job->qkv, index);
        float *key = heads + (shape->heads + kv_head) * head_dim;
        for (int q = kv_head * cache->group; q < (kv_head + 1) * cache->group; q++)
            prepare_head(job, heads + q * head_dim, job->attention->q_norm, index);
        prepare_head(job, key, job->attention->k_norm, index);
        int32_t page = job->batch->pages[row.sequence][row.position / PAGE_TOKENS];
        store_head(job, cache_keys(job->attention, page, kv_head), row.position % PAGE_TOKENS, key,
                   key + shape->kv_heads * head_dim, (char *)cache->scratch[thread].queries);
    }
}

void cpu_cache_write(struct backend *b, struct buffer *qkv, const struct attention *attention,
                     const struct batch *batch) {
    struct cache_write job = {cpu_of(b)->tier, qkv, attention, batch};
    pool_run(cpu_of(b)->pool, batch->count * attention->cache->shape.kv_heads, write_items, &job);
}
