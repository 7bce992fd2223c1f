/* AVX-512 F and BW. Only dot_add needs VNNI. simd.h says what a tier defines. */
#include <immintrin.h>

#define TIER cpu_tier_avx512
#define TIER_NAME "avx512"
#define WIDTH 16
#define TILE_LINES 24
#define BAND_LINES 8
#define DOT_WHOLE_BYTES 1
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

INLINE void widen_bytes(line_halves *out, const char *line) {
    *out = (line_halves)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)line));
}

INLINE ivec ivec_max(ivec a, ivec b) {
    return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE int32_t ivec_largest(ivec x) {
    return _mm512_reduce_max_epi32((__m512i)x);
}

INLINE ivec dot_start(enum format format, const int16_t starts[2]) {
    __m512i factors = _mm512_set1_epi16(format == FORMAT_INT8 ? 16 : 1);
    return (ivec)_mm512_madd_epi16((__m512i)ivec_splat_word(starts), factors);
}

INLINE ivec dot_add(enum format format, ivec sums, ivec weights, ivec digits) {
    (void)format;
    return (ivec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)digits);
}

INLINE ivec dot_end(ivec sums, int factor) {
    return sums * factor;
}

INLINE ivec dot_look_up(ivec codes) {
    static const uint8_t table[64] = {FP4_TABLE, FP4_TABLE, FP4_TABLE, FP4_TABLE};
    return (ivec)_mm512_shuffle_epi8((__m512i)vec_load(table), (__m512i)codes);
}

#include "kernels/cpu/simd_tier.h"
