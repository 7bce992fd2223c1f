/* Chooses a tier at run time. This file is compiled for the baseline instruction set. */
#include "kernels/cpu/tier.h"

#include <pthread.h>
#include <sys/auxv.h>

/* Those that this CPU runs, fastest first. */
static struct cpu_tier usable[3];
static int usable_count;

/* Older CPUs of an instruction set lack its integer dot product, and borrow a lower tier's. */
static void offer(const struct cpu_tier *tier, const struct cpu_tier *dot_from) {
    usable[usable_count] = *tier;
    usable[usable_count].dot = dot_from->dot;
    usable[usable_count].dot_pairs = dot_from->dot_pairs;
    usable[usable_count++].band_lines = dot_from->band_lines;
}

static void find_usable(void) {
#if defined(__x86_64__)
    /* Every processor with AVX2 and FMA also has F16C. */
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw"))
        offer(&cpu_tier_avx512,
              __builtin_cpu_supports("avx512vnni") ? &cpu_tier_avx512 : &cpu_tier_avx2);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        offer(&cpu_tier_avx2, &cpu_tier_avx2);
#elif defined(__aarch64__)
    offer(&cpu_tier_neon, getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? &cpu_tier_neon : &cpu_tier_ref);
#endif
    offer(&cpu_tier_ref, &cpu_tier_ref);
}

const struct cpu_tier *cpu_tier_find(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_usable);
    for (int i = 0; i < usable_count; i++)
        if (!strcmp(name, "auto") || !strcmp(name, usable[i].name))
            return &usable[i];
    return NULL;
}
