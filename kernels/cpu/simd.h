/* The vector type that the fast kernels are written in, once for all instruction sets.
 *
 * A tier's file defines TIER, TIER_NAME, WIDTH (floats per register), TILE_LINES, BAND_LINES and
 * DOT_WHOLE_BYTES, includes this header, defines the primitives declared here, and ends by
 * including simd_tier.h. */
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
typedef int32_t ivec __attribute__((vector_size(WIDTH * 4)));

/* A line is this many registers. */
enum { PARTS = LANES / WIDTH };

INLINE vec vec_splat(float x);
INLINE vec vec_fma(vec a, vec b, vec c); /* a * b + c, rounded once */
INLINE vec vec_max(vec a, vec b);        /* a > b ? a : b */
INLINE vec vec_min(vec a, vec b);        /* a < b ? a : b */
INLINE vec vec_load_f16(const void *values);
INLINE void vec_store_f16(void *values, vec x);
INLINE vec vec_load_bf16(const char *line, int part); /* undoes line_slot */
INLINE ivec ivec_max(ivec a, ivec b);
INLINE int32_t ivec_largest(ivec x);

/* A chain of the integer product. Its sums are in a form of the tier's own until dot_end, which
 * gives them as whole numbers times `factor`. dot_add adds, in each lane, four products of a weight
 * byte and a signed digit. */
INLINE ivec dot_start(enum format format, const int16_t starts[2]);
INLINE ivec dot_add(enum format format, ivec sums, ivec weights, ivec digits);
INLINE ivec dot_end(ivec sums, int factor);
/* Turns each byte, an FP4 code, into its entry of this table: twice its value, plus dot_offset. */
INLINE ivec dot_look_up(ivec codes);
#define FP4_TABLE 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0

typedef vec unaligned_vec __attribute__((aligned(1), may_alias));

INLINE vec vec_load(const void *values) {
    return *(const unaligned_vec *)values;
}

INLINE void vec_store(void *values, vec x) {
    *(unaligned_vec *)values = x;
}

INLINE ivec ivec_splat_word(const void *word) {
    int32_t value;
    memcpy(&value, word, sizeof value);
    return (ivec){0} + value;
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

typedef uint16_t line_halves __attribute__((vector_size(LANES * 2)));
INLINE void widen_bytes(line_halves *out, const char *line); /* keeping their signs */

/* See FP8_AS_F16. */
INLINE void fp8_as_halves(line_halves *out, const char *line) {
    widen_bytes(out, line);
    *out = *out << 7 & 0xBFFF;
}

/* A part of a line of a plain format. */
INLINE vec vec_load_line(enum format format, const char *line, int part) {
    if (format == FORMAT_BF16)
        return vec_load_bf16(line, part);
    const char *values = line + formats[format].size * part * WIDTH;
    return format == FORMAT_F16 ? vec_load_f16(values) : vec_load(values);
}

/* A whole line of any float format. `in_bulk` says that little else is being done. */
INLINE void vec_load_parts(vec parts[PARTS], enum format format, const char *line, bool in_bulk) {
    line_halves halves;
    if (format == FORMAT_FP8) {
        fp8_as_halves(&halves, line);
        if (in_bulk)
            __asm__(""
                    : "+m"(halves)); /* x86 converts twice as fast from memory as from registers */
        line = (const char *)&halves;
    }
    UNROLL(part, PARTS)
        parts[part] = vec_load_line(format == FORMAT_FP8 ? FORMAT_F16 : format, line, part);
}

/* The same for a format that is known only at run time. */
INLINE void vec_load_scales(vec parts[PARTS], enum format format, const char *line) {
    if (format == FORMAT_BF16)
        vec_load_parts(parts, FORMAT_BF16, line, false);
    else if (format == FORMAT_FP8)
        vec_load_parts(parts, FORMAT_FP8, line, false);
    else if (format == FORMAT_F16)
        vec_load_parts(parts, FORMAT_F16, line, false);
    else
        vec_load_parts(parts, FORMAT_F32, line, false);
}

/* grid_round, lane by lane. */
INLINE vec vec_round(struct grid grid, vec x) {
    x = vec_min(vec_splat(grid.highest), vec_max(vec_splat(grid.lowest), x));
    vec step = (vec)((uvec)x & 0x7F800000) * (1 / (float)(1 << grid.fraction_bits));
    vec rounder = vec_max(step, vec_splat(grid.step)) * WHOLE_ROUNDER;
    return x + rounder - rounder;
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
