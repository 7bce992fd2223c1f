/* Seeded random numbers for property tests. */
#pragma once

#include <stdint.h>

static inline uint32_t random_next(uint64_t *state) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(*state >> 32);
}

/* From `low` to `high`, both included. */
static inline int random_int(uint64_t *state, int low, int high) {
    return low + (int)(random_next(state) % (uint32_t)(high - low + 1));
}

/* From -1 to 1. */
static inline float random_float(uint64_t *state) {
    return (float)random_next(state) * 0x1p-31f - 1;
}
