/* The vector type that the fast kernels are written in, once for all instruction sets.
 *
 * A tier's file defines TIER, TIER_NAME, WIDTH (floats per register) and TILE_LINES, includes this
 * header, defines the primitives declared here, and ends by including simd_tier.h. */
#pragma once

#include "kernels/cpu/tier.h"
#include "kernels/elementary.h"

#define INLINE static inline __attribute__((always_inline))

#ifdef __clang__
#define UNROLL_PRAGMA _Pragma("unroll")
#else
#define UNROLL_PRAGMA _Pragma("GCC unroll 24")
#endif

/* A loop from 0 up to a constant, unrolled whole so that arrays of vectors become registers. */
#define UNROLL(i, count) UNROLL_PRAGMA for (int(i) = 0; (i) < (count); (i)++)

typedef float vec __attribute__((vector_size(WIDTH * 4)));
typedef uint32_t uvec __attribute__((vector_size(WIDTH * 4)));

/* A line is this many registers. */
enum { PARTS = LANES / WIDTH };

INLINE vec vec_splat(float x);
INLINE vec vec_fma(vec a, vec b, vec c); /* a * b + c, rounded once */
INLINE vec vec_max(vec a, vec b);        /* a > b ? a : b */
INLINE vec vec_min(vec a, vec b);        /* a < b ? a : b */
INLINE vec vec_load_f16(const void *values);
INLINE void vec_store_f16(void *values, vec x);
INLINE vec vec_load_bf16(const char *line, int part); /* undoes line_slot */

typedef vec unaligned_vec __attribute__((aligned(1), may_alias));

INLINE vec vec_load(const void *values) {
    return *(const unaligned_vec *)values;
}

INLINE void vec_store(void *values, vec x) {
    *(unaligned_vec *)values = x;
}

/* These two touch at most `count` values. Lanes past them load as zero. */
INLINE vec vec_load_upto(const float *values, int count) {
    if (__builtin_expect(count >= WIDTH, 1))
        return vec_load(values);
    float padded[WIDTH] = {0};
    for (int i = 0; i < count; i++)
        padded[i] = values[i];
    return vec_load(padded);
}

INLINE void vec_store_upto(float *values, vec x, int count) {
    if (__builtin_expect(count >= WIDTH, 1))
        vec_store(values, x);
    else
        for (int i = 0; i < count; i++)
            values[i] = x[i];
}

INLINE vec vec_load_line(enum format format, const char *line, int part) {
    if (format == FORMAT_BF16)
        return vec_load_bf16(line, part);
    const char *values = line + formats[format].size * part * WIDTH;
    return format == FORMAT_F16 ? vec_load_f16(values) : vec_load(values);
}

INLINE float line_sum(const vec parts[PARTS]) {
    float lanes[LANES];
    memcpy(lanes, parts, sizeof lanes);
    return lanes_sum(lanes);
}

/* elementary_exp, lane by lane. */
INLINE vec vec_exp(vec x) {
    uvec negligible = (uvec)(x < EXP_LOWEST);
    x = vec_min(vec_splat(EXP_HIGHEST), x);
    vec shifted = vec_fma(x, vec_splat(EXP_LOG2E), vec_splat(EXP_ROUNDER));
    vec n = shifted - EXP_ROUNDER;
    vec r = vec_fma(n, vec_splat(-EXP_LN2_LOW), vec_fma(n, vec_splat(-EXP_LN2_HIGH), x));
    vec sum = vec_splat(exp_series[0]);
    UNROLL(i, EXP_TERMS - 1)
        sum = vec_fma(sum, r, vec_splat(exp_series[i + 1]));
    return (vec)((uvec)(sum * (vec)(((uvec)shifted & ~negligible) << 23)) & ~negligible);
}
