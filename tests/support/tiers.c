#include "tests/support/tiers.h"

#include "kernels/cpu/tier.h"

const char *const vector_tier_names[VECTOR_TIERS] = {"avx2", "avx512", "neon"};

const struct cpu_tier *tier_or_emulation(const char *name) {
    const struct cpu_tier *tier = cpu_tier_find(name);
#ifdef __x86_64__
    extern const struct cpu_tier emulated_avx512, emulated_neon;
    if (!tier && cpu_tier_find("avx2"))
        tier = !strcmp(name, "neon") ? &emulated_neon : &emulated_avx512;
#endif
    return tier;
}
