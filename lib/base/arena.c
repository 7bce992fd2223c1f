#include "lib/base/arena.h"

#include <stdint.h>
#include <stdlib.h>

#include "lib/base/util.h"

/* The address sanitizer guards only whole chunks, so under it every piece gets its own. */
#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_SIZE = 1 };
#else
enum { CHUNK_SIZE = 1 << 15 };
#endif
enum { ALIGNMENT = 8 };

struct arena_chunk {
    struct arena_chunk *older;
    size_t size;
    _Alignas(ALIGNMENT) char bytes[];
};

void *arena_alloc(struct arena *arena, size_t size) {
    if (size > SIZE_MAX / 2)
        return NULL;
    size = CEIL_DIV(size, ALIGNMENT) * ALIGNMENT;
    if (!arena->chunk || size > arena->chunk->size - arena->used) {
        size_t room = MAX(size, CHUNK_SIZE);
        struct arena_chunk *chunk = malloc(sizeof *chunk + room);
        if (!chunk)
            return NULL;
        *chunk = (struct arena_chunk){arena->chunk, room};
        *arena = (struct arena){chunk, 0, arena->total + room};
    }
    arena->used += size;
    return arena->chunk->bytes + arena->used - size;
}

void arena_rewind(struct arena *arena, struct arena mark) {
    while (arena->chunk != mark.chunk) {
        struct arena_chunk *older = arena->chunk->older;
        free(arena->chunk);
        arena->chunk = older;
    }
    *arena = mark;
}

void arena_release(struct arena *arena) {
    arena_rewind(arena, (struct arena){0});
}
