#include "lib/base/map.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct map_slot {
    const char *key; /* NULL in a free slot */
    size_t length, value;
    uint64_t hash;
};

static uint64_t seed;

__attribute__((constructor)) static void draw_seed(void) {
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) < 0)
        seed = (uintptr_t)&seed;
}

uint64_t map_hash(const void *key, size_t length) {
    return XXH3_64bits_withSeed(key, length, seed);
}

/* The slot that holds the key, or the free one where it belongs. */
static struct map_slot *probe(const struct map *map, const char *key, size_t length,
                              uint64_t hash) {
    for (size_t i = hash;; i++) {
        struct map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->key ||
            (slot->hash == hash && slot->length == length && !memcmp(slot->key, key, length)))
            return slot;
    }
}

bool map_reserve(struct map *map, size_t count) {
    if (count <= map->capacity / 4 * 3)
        return true;
    struct map grown = {.count = map->count, .capacity = 16};
    while (count > grown.capacity / 4 * 3)
        grown.capacity *= 2;
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct map_slot *old = &map->slots[i];
        if (old->key)
            *probe(&grown, old->key, old->length, old->hash) = *old;
    }
    free(map->slots);
    *map = grown;
    return true;
}

bool map_put(struct map *map, const char *key, size_t length, size_t value) {
    if (!map_reserve(map, map->count + 1))
        return false;
    uint64_t hash = map_hash(key, length);
    struct map_slot *slot = probe(map, key, length, hash);
    map->count += !slot->key;
    *slot = (struct map_slot){key, length, value, hash};
    return true;
}

size_t map_get(const struct map *map, const char *key, size_t length) {
    if (!map->count)
        return MAP_ABSENT;
    const struct map_slot *slot = probe(map, key, length, map_hash(key, length));
    return slot->key ? slot->value : MAP_ABSENT;
}

void map_release(struct map *map) {
    free(map->slots);
    *map = (struct map){0};
}
