/* AVX-512 F and BW. simd.h says what a tier defines. */
#include <immintrin.h>

#define TIER cpu_tier_avx512
#define TIER_NAME "avx512"
#define WIDTH 16
#define TILE_LINES 24
#include "kernels/cpu/simd.h"

INLINE vec vec_splat(float x) {
    return _mm512_set1_ps(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return _mm512_min_ps(a, b);
}

INLINE vec vec_load_f16(const void *values) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(values));
}

INLINE void vec_store_f16(void *values, vec x) {
    _mm256_storeu_si256(values, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

/* The line is loaded into both halves. One byte shuffle then zeroes each word's low half (0x80)
 * and fills its high half with the pair's first value, or in the upper lanes with its second. */
INLINE vec vec_load_bf16(const char *line, int part) {
    (void)part;
    const uvec pick = {0x01008080, 0x05048080, 0x09088080, 0x0D0C8080, 0x01008080, 0x05048080,
                       0x09088080, 0x0D0C8080, 0x03028080, 0x07068080, 0x0B0A8080, 0x0F0E8080,
                       0x03028080, 0x07068080, 0x0B0A8080, 0x0F0E8080};
    __m512i twice = _mm512_broadcast_i64x4(_mm256_loadu_si256((const void *)line));
    return (vec)_mm512_shuffle_epi8(twice, (__m512i)pick);
}

#include "kernels/cpu/simd_tier.h"
