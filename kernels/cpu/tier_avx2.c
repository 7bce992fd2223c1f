/* AVX2 with FMA and F16C. simd.h says what a tier defines. */
#include <immintrin.h>

#define TIER cpu_tier_avx2
#define TIER_NAME "avx2"
#define WIDTH 8
#define TILE_LINES 6
#define BAND_LINES 6
#define DOT_WHOLE_BYTES 0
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

INLINE void widen_bytes(line_halves *out, const char *line) {
    *out = (line_halves)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)line));
}

INLINE ivec ivec_max(ivec a, ivec b) {
    return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE int32_t ivec_largest(ivec x) {
    __m128i m =
        _mm_max_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
    m = _mm_max_epi32(m, _mm_shuffle_epi32(m, 0x4E));
    return _mm_cvtsi128_si32(_mm_max_epi32(m, _mm_shuffle_epi32(m, 0xB1)));
}

/* A lane's sum is two 16-bit halves, which may wrap on the way but not at the end. */
INLINE ivec dot_start(enum format format, const int16_t starts[2]) {
    (void)format;
    return ivec_splat_word(starts);
}

/* With intrinsics GCC reorders the additions and copies the sums, and runs out of registers. */
INLINE ivec dot_add(enum format format, ivec sums, ivec weights, ivec digits) {
    (void)format;
    ivec products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
            : "+x"(sums), "=x"(products)
            : "x"(weights), "x"(digits));
    return sums;
}

INLINE ivec dot_end(ivec sums, int factor) {
    return (ivec)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16((int16_t)factor));
}

INLINE ivec dot_look_up(ivec codes) {
    return (ivec)_mm256_shuffle_epi8(_mm256_setr_epi8(FP4_TABLE, FP4_TABLE), (__m256i)codes);
}

#include "kernels/cpu/avx2_pairs.h"
#include "kernels/cpu/simd_tier.h"
