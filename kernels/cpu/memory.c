#include "kernels/cpu/memory.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Small objects share a mapping, so that few huge pages are left partly used. */
enum { HUGE_PAGE = 2 << 20, SMALLEST_MAPPING = 128 << 20, CACHE_LINE = 64 };

struct mapping {
    struct mapping *older;
    char *start;
    size_t bytes;
};

static bool add_mapping(struct memory *memory, size_t needed) {
    size_t usable = needed > SMALLEST_MAPPING ? needed : SMALLEST_MAPPING;
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return false;
    *mapping = (struct mapping){.older = memory->mappings, .bytes = usable + HUGE_PAGE};
    mapping->start = mmap(NULL, mapping->bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping->start == MAP_FAILED) {
        free(mapping);
        return false;
    }
    madvise(mapping->start, mapping->bytes, MADV_HUGEPAGE);
    memory->mappings = mapping;
    memory->next = mapping->start + -(uintptr_t)mapping->start % HUGE_PAGE;
    memory->left = usable;
    return true;
}

void *memory_take(struct memory *memory, size_t bytes) {
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes += -bytes % CACHE_LINE;
    if (bytes > memory->left && !add_mapping(memory, bytes))
        return NULL;
    char *taken = memory->next;
    memory->next += bytes;
    memory->left -= bytes;
    return taken;
}

void memory_forget(void *start, size_t bytes) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)start % page;
    if (bytes > skipped)
        madvise((char *)start + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

void memory_release(struct memory *memory) {
    for (struct mapping *mapping = memory->mappings, *older; mapping; mapping = older) {
        older = mapping->older;
        munmap(mapping->start, mapping->bytes);
        free(mapping);
    }
    *memory = (struct memory){0};
}
