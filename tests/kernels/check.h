/* The kernel checks. They need only the C library, so they also run cross-compiled. */
#pragma once

#include <stdbool.h>

#include "kernels/cpu/tier.h"
#include "tests/support/random.h"

/* Prints one TAP line. */
void report(bool passed, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Each kernel of `tier` against the reference's, bit for bit; it also times them. */
void check_tier(const struct cpu_tier *tier, uint64_t seed);
/* Codecs and elementary functions against the C library and IEEE 754. */
void check_scalars(uint64_t seed);
/* Whole operations against plain loops in double precision, and against themselves with other
 * tiers, threads and batches. */
void check_operations(const struct cpu_tier *tier, uint64_t seed);
