/* Stands in for <immintrin.h> so that the AVX-512 tier runs, through SIMDe, on an AVX2 CPU. */
#include_next <immintrin.h>

#ifndef EMULATED_AVX512
#define EMULATED_AVX512
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>

#define _mm512_broadcast_i64x4 simde_mm512_broadcast_i64x4
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_max_epi32 simde_mm512_max_epi32
#define _mm512_set1_epi16 simde_mm512_set1_epi16
#define _mm512_max_ps simde_mm512_max_ps
#define _mm512_min_ps simde_mm512_min_ps
#define _mm512_set1_ps simde_mm512_set1_ps
#define _mm512_shuffle_epi8 simde_mm512_shuffle_epi8

/* SIMDe lacks the half-precision conversions; each is two of F16C's. */
union halves_512 {
    simde__m512 whole;
    __m256 half[2];
};

static inline simde__m512 emulated_cvtph_ps(__m256i x) {
    return (union halves_512){.half = {_mm256_cvtph_ps(_mm256_extracti128_si256(x, 0)),
                                       _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1))}}
        .whole;
}

/* It lacks these two as well. They follow Intel's descriptions. */
union lanes_512 {
    simde__m512i whole;
    int32_t words[16];
    uint8_t bytes[64];
};

static __attribute__((noinline)) simde__m512i emulated_dpbusd(simde__m512i sums, simde__m512i a,
                                                              simde__m512i b) {
    union lanes_512 out = {sums}, unsigned_bytes = {a}, signed_bytes = {b};
    for (int i = 0; i < 64; i++)
        out.words[i / 4] += unsigned_bytes.bytes[i] * (int8_t)signed_bytes.bytes[i];
    return out.whole;
}

static inline int32_t emulated_reduce_max(simde__m512i x) {
    union lanes_512 lanes = {x};
    int32_t largest = INT32_MIN;
    for (int i = 0; i < 16; i++)
        largest = lanes.words[i] > largest ? lanes.words[i] : largest;
    return largest;
}

#define _mm512_dpbusd_epi32 emulated_dpbusd
#define _mm512_reduce_max_epi32 emulated_reduce_max
#undef _mm512_cvtps_ph
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph(x, mode)                                           \
    _mm256_set_m128i(_mm256_cvtps_ph((union halves_512){x}.half[1], mode), \
                     _mm256_cvtps_ph((union halves_512){x}.half[0], mode))
#endif
