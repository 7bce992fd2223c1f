/* The number formats that weights and the KV cache are stored in, and their scalar codecs. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum format { FORMAT_F32, FORMAT_F16, FORMAT_BF16, FORMAT_COUNT };

static const struct format_traits {
    const char *name;  /* as flags spell it */
    const char *dtype; /* as safetensors spells it */
    size_t size;       /* bytes per value */
} formats[FORMAT_COUNT] = {
    [FORMAT_F32] = {"f32", "F32", 4},
    [FORMAT_F16] = {"f16", "F16", 2},
    [FORMAT_BF16] = {"bf16", "BF16", 2},
};

#define F16_LARGEST 65504.0f

static inline uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_decode(uint16_t code) {
    return float_from_bits((uint32_t)code << 16);
}

/* Rounds to nearest, ties to even. */
static inline uint16_t bf16_encode(float value) {
    uint32_t bits = float_to_bits(value);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float f16_decode(uint16_t code) {
    uint32_t sign = (uint32_t)(code & 0x8000) << 16, magnitude = (uint32_t)(code & 0x7FFF) << 13;
    if ((code & 0x7C00) == 0x7C00)
        return float_from_bits(sign | 0x7F800000 | magnitude);
    return float_from_bits(sign | float_to_bits(float_from_bits(magnitude) * 0x1p112f));
}

/* Rounds to nearest, ties to even, and saturates: no finite value becomes infinite. */
static inline uint16_t f16_encode(float value) {
    uint32_t sign = float_to_bits(value) >> 16 & 0x8000, bits = float_to_bits(value) & 0x7FFFFFFF;
    float magnitude = float_from_bits(bits);
    if (bits > 0x7F800000)
        return (uint16_t)(sign | 0x7E00);
    if (magnitude >= F16_LARGEST)
        return (uint16_t)(sign | 0x7BFF);
    if (magnitude < 0x1p-14f) /* adding 0.5 rounds to a multiple of 2^-24, the subnormal step */
        return (uint16_t)(sign | (float_to_bits(magnitude + 0.5f) - float_to_bits(0.5f)));
    return (uint16_t)(sign | (bits - (112U << 23) + 0xFFF + (bits >> 13 & 1)) >> 13);
}

/* Value `index` of an array, which need not be aligned. */
static inline float format_get(enum format format, const void *values, size_t index) {
    const char *at = (const char *)values + index * formats[format].size;
    if (format == FORMAT_F32) {
        float value;
        memcpy(&value, at, sizeof value);
        return value;
    }
    uint16_t code;
    memcpy(&code, at, sizeof code);
    return format == FORMAT_F16 ? f16_decode(code) : bf16_decode(code);
}

static inline void format_set(enum format format, void *values, size_t index, float value) {
    char *at = (char *)values + index * formats[format].size;
    if (format == FORMAT_F32) {
        memcpy(at, &value, sizeof value);
        return;
    }
    uint16_t code = format == FORMAT_F16 ? f16_encode(value) : bf16_encode(value);
    memcpy(at, &code, sizeof code);
}
