/* The CPU tiers for tests: the real one where this CPU has it, else one compiled over SIMDe. */
#pragma once

#include "kernels/cpu/cpu.h"

enum { VECTOR_TIERS = 3 };
extern const char *const vector_tier_names[VECTOR_TIERS];

/* NULL if there is neither. */
const struct cpu_tier *tier_or_emulation(const char *name);
