/* Stands in for <arm_neon.h> so that the NEON tier runs, through SIMDe, on an AVX2 CPU. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/arm/neon/bsl.h>
#include <simde/arm/neon/cgt.h>
#include <simde/arm/neon/clt.h>
#include <simde/arm/neon/dot.h>
#include <simde/arm/neon/dup_n.h>
#include <simde/arm/neon/fma.h>
#include <simde/arm/neon/ld1.h>
#include <simde/arm/neon/max.h>
#include <simde/arm/neon/maxv.h>
#include <simde/arm/neon/movl.h>
#include <simde/arm/neon/qtbl.h>

/* SIMDe's half precision does not round ties to even, as Arm does. F16C's does. */
#undef vld1_u16
#undef vst1_u16
#undef vreinterpret_f16_u16
#undef vreinterpret_u16_f16
#undef vcvt_f32_f16
#undef vcvt_f16_f32
#define vld1_u16(values) _mm_loadl_epi64(values)
#define vst1_u16(values, x) _mm_storel_epi64(values, x)
#define vreinterpret_f16_u16(x) (x)
#define vreinterpret_u16_f16(x) (x)
#define vcvt_f32_f16(x) _mm_cvtph_ps(x)
#define vcvt_f16_f32(x) _mm_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
