/* Memory that is handed out piece by piece and freed together. A zeroed arena is empty and ready.
 */
#pragma once

#include <stddef.h>

struct arena {
    struct arena_chunk *chunk; /* the newest */
    size_t used;               /* bytes of `chunk` that are handed out */
    size_t total;              /* bytes of all chunks */
};

/* Uninitialized bytes, aligned for pointers and doubles. NULL when memory runs out. */
void *arena_alloc(struct arena *arena, size_t size);
/* Frees all that was allocated since `mark` was copied from `*arena`. */
void arena_rewind(struct arena *arena, struct arena mark);
void arena_release(struct arena *arena);
