/* Chooses a tier at run time. This file is compiled for the baseline instruction set. */
#include "kernels/cpu/tier.h"

#include <sys/auxv.h>

/* Fills `tiers` with those that this CPU runs, fastest first, and returns their number. */
static int usable_tiers(const struct cpu_tier *tiers[4]) {
    int count = 0;
#if defined(__x86_64__)
    /* Every processor with AVX2 and FMA also has F16C. */
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni"))
        tiers[count++] = &cpu_tier_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        tiers[count++] = &cpu_tier_avx2;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        tiers[count++] = &cpu_tier_neon;
#endif
    tiers[count++] = &cpu_tier_ref;
    return count;
}

const struct cpu_tier *cpu_tier_find(const char *name) {
    const struct cpu_tier *tiers[4];
    int count = usable_tiers(tiers);
    for (int i = 0; i < count; i++)
        if (!strcmp(name, "auto") || !strcmp(name, tiers[i]->name))
            return tiers[i];
    return NULL;
}
