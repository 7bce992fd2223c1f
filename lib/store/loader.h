/* Moves tensor data from files to a consumer, on all threads, in bounded memory. */
#pragma once

#include "lib/store/tensors.h"

/* A piece of one tensor. Pieces near LOAD_PIECE_BYTES stay in cache between reading and use. */
struct load_piece {
    const struct tensor *tensor;
    uint64_t offset; /* within the tensor */
    size_t bytes;
    void *target; /* the consumer's own */
};

enum { LOAD_PIECE_BYTES = 256 << 10 };

/* Runs once per piece, on any thread and in any order. `data` is not aligned, and is valid only
 * during the call. */
typedef void load_consumer(const struct load_piece *piece, const void *data, void *context);

struct load_options {
    int threads;
    bool fast;     /* overlap reading and use, with O_DIRECT for uncached files; else mmap */
    bool prefetch; /* ask the kernel to read the next shard ahead into the page cache */
};

/* Reorders `pieces` into file order. Shows progress when loading takes long. */
bool loader_run(const struct tensor_set *set, struct load_piece *pieces, size_t count,
                const struct load_options *options, load_consumer *consume, void *context,
                struct error *err);
