/* 64-bit Arm. Only dot_add needs the dot product extension. simd.h says what a tier defines. */
#include <arm_neon.h>

#define TIER cpu_tier_neon
#define TIER_NAME "neon"
#define WIDTH 4
#define TILE_LINES 6
#define BAND_LINES 6
#define DOT_WHOLE_BYTES 1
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

INLINE void widen_bytes(line_halves *out, const char *line) {
    const int8_t *bytes = (const int8_t *)line;
    const int16x8_t wide[2] = {vmovl_s8(vld1_s8(bytes)), vmovl_s8(vld1_s8(bytes + 8))};
    memcpy(out, wide, sizeof wide);
}

INLINE ivec ivec_max(ivec a, ivec b) {
    return (ivec)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

INLINE int32_t ivec_largest(ivec x) {
    return vmaxvq_s32((int32x4_t)x);
}

/* The multiplier is signed, so INT8 weights get their sign back and need no start. */
INLINE ivec dot_start(enum format format, const int16_t starts[2]) {
    return (ivec){0} + (format == FORMAT_INT8 ? 0 : starts[0] + starts[1]);
}

INLINE ivec dot_add(enum format format, ivec sums, ivec weights, ivec digits) {
    uvec bytes = (uvec)weights ^ (format == FORMAT_INT8 ? 0x80808080 : 0);
    return (ivec)vdotq_s32((int32x4_t)sums, (int8x16_t)bytes, (int8x16_t)digits);
}

INLINE ivec dot_end(ivec sums, int factor) {
    return sums * factor;
}

INLINE ivec dot_look_up(ivec codes) {
    static const uint8_t table[16] = {FP4_TABLE};
    return (ivec)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)codes);
}

#include "kernels/cpu/simd_tier.h"
