/* A hash map from byte strings to indexes. A zeroed map is empty and ready. Keys are borrowed and
 * must outlive the map. Hashes are seeded per process, so no file can choose keys that collide. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAP_ABSENT SIZE_MAX

struct map {
    struct map_slot *slots;
    size_t count, capacity;
};

/* Makes room for `count` keys in all. These two return false when memory runs out. */
bool map_reserve(struct map *map, size_t count);
/* Adds the key or replaces its value; `map->count` tells which. `key` is never NULL. */
bool map_put(struct map *map, const char *key, size_t length, size_t value);
/* The key's value, or MAP_ABSENT. */
size_t map_get(const struct map *map, const char *key, size_t length);
void map_release(struct map *map);

/* The seeded hash, for tables of a special shape. */
uint64_t map_hash(const void *key, size_t length);
