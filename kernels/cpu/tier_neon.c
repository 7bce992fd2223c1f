/* 64-bit Arm. simd.h says what a tier defines. */
#include <arm_neon.h>

#define TIER cpu_tier_neon
#define TIER_NAME "neon"
#define WIDTH 4
#define TILE_LINES 6
#include "kernels/cpu/simd.h"

INLINE vec vec_splat(float x) {
    return vdupq_n_f32(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE vec vec_max(vec a, vec b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

INLINE vec vec_load_f16(const void *values) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(values)));
}

INLINE void vec_store_f16(void *values, vec x) {
    vst1_u16(values, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

INLINE vec vec_load_bf16(const char *line, int part) {
    uvec pairs = (uvec)vec_load(line + part % 2 * sizeof(vec));
    return (vec)(part / 2 ? pairs & 0xFFFF0000 : pairs << 16);
}

#include "kernels/cpu/simd_tier.h"
