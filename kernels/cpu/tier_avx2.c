/* AVX2 with FMA and F16C. simd.h says what a tier defines. */
#include <immintrin.h>

#define TIER cpu_tier_avx2
#define TIER_NAME "avx2"
#define WIDTH 8
#define TILE_LINES 6
#include "kernels/cpu/simd.h"

INLINE vec vec_splat(float x) {
    return _mm256_set1_ps(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm256_max_ps(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return _mm256_min_ps(a, b);
}

INLINE vec vec_load_f16(const void *values) {
    return _mm256_cvtph_ps(_mm_loadu_si128(values));
}

INLINE void vec_store_f16(void *values, vec x) {
    _mm_storeu_si128(values, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec vec_load_bf16(const char *line, int part) {
    uvec pairs = (uvec)vec_load(line);
    return (vec)(part ? pairs & 0xFFFF0000 : pairs << 16);
}

#include "kernels/cpu/simd_tier.h"
