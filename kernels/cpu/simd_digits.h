/* The vector tiers' rounding of a product's inputs. */
#pragma once

#include "kernels/cpu/shuffle.h"
#include "kernels/cpu/simd.h"

static struct bounds bounds(const float *in, int count) {
    vec lows = {0}, highs = {0};
    for (int i = 0; i < count; i += WIDTH) {
        vec x = vec_load_upto(in + i, count - i);
        lows = vec_min(x, lows);
        highs = vec_max(x, highs);
    }
    struct bounds found = {0};
    UNROLL(i, WIDTH) {
        found.low = lows[i] < found.low ? lows[i] : found.low;
        found.high = highs[i] > found.high ? highs[i] : found.high;
    }
    return found;
}

static void snap(float *out, const float *in, int count, enum format format, float scale,
                 float zero) {
    const struct grid grid = formats[format].grid;
    for (int i = 0; i < count; i += WIDTH) {
        vec x = vec_load_upto(in + i, count - i);
        vec_store_upto(out + i, (vec_round(grid, x / scale + zero) - zero) * scale, count - i);
    }
}

/* One step of values, whatever the tier's width. */
typedef float step_floats __attribute__((vector_size(STEP * 4), aligned(1), may_alias));
typedef int32_t step_words __attribute__((vector_size(STEP * 4), aligned(1), may_alias));
typedef int32_t four_words __attribute__((vector_size(16)));

union step_halves {
    step_words whole;
    four_words half[2];
};

/* Magnitudes order as their bits do, with NaN on top. */
INLINE float block_peak(const float *in, int count) {
    ivec peaks = {0};
    for (int i = 0; i < count; i += WIDTH)
        peaks = ivec_max((ivec)vec_load(in + i) & INT32_MAX, peaks);
    return float_from_bits(ivec_largest(peaks));
}

INLINE void store_digits(char *to, const step_words *digits) {
    const union step_halves x = {*digits};
    sixteen_bytes low_bytes =
        SHUFFLE(sixteen_bytes, (sixteen_bytes)x.half[0], (sixteen_bytes)x.half[1], 0, 8, 16, 24, 4,
                12, 20, 28, 0, 8, 16, 24, 4, 12, 20, 28);
    memcpy(to, &low_bytes, STEP);
}

/* Sets a digit's starts, and returns its sum. */
INLINE int32_t store_starts(int16_t starts[2], const step_words *sums, enum format format) {
    const union step_halves x = {*sums};
    four_words pairs = SHUFFLE(four_words, x.half[0], x.half[1], 0, 4, 1, 5) +
                       SHUFFLE(four_words, x.half[0], x.half[1], 2, 6, 3, 7);
    four_words halves = pairs + SHUFFLE(four_words, pairs, pairs, 2, 3, 0, 1);
    starts[0] = (int16_t)(-dot_offset(format) * halves[0]);
    starts[1] = (int16_t)(-dot_offset(format) * halves[1]);
    return halves[0] + halves[1];
}

/* Rounds to whole numbers, ties to even. */
#define STEP_WHOLES(x) ((step_words)((x) + WHOLE_ROUNDER) - (int32_t)float_to_bits(WHOLE_ROUNDER))

INLINE void store_pairs(char *to, const step_words *wholes) {
    typedef uint32_t four_pairs __attribute__((vector_size(16)));
    const union step_halves x = {*wholes};
    four_pairs pairs = ((four_pairs)x.half[0] & 0xFFFF) | (four_pairs)x.half[1] << 16;
    memcpy(to, &pairs, sizeof pairs);
}

/* `digits` is 1 for pairs, which hold an input whole. */
INLINE void digitize_block(const struct band *band, int digits, bool pairs, struct block_head *head,
                           char *to, const float *in) {
    const float inverse = block_inverse(head->scale);
    const size_t step = (size_t)band->rows * band_input_bytes(band) * STEP;
    step_words sums[2] = {0};
    for (int k = 0; k < band->block; k += STEP, to += step) {
        step_floats x = *(const step_floats *)(in + k) * inverse;
        x = (step_floats)((step_words)x & (x > -INFINITY)); /* NaN becomes 0 */
        step_words digit[2] = {STEP_WHOLES(x)};
        if (digits == 2) {
            step_words whole = digit[0];
            digit[0] =
                STEP_WHOLES(__builtin_convertvector(whole, step_floats) * (1.0f / DIGIT_BASE));
            digit[1] = whole - digit[0] * DIGIT_BASE;
        }
        UNROLL(d, digits) {
            (pairs ? store_pairs : store_digits)(to + (size_t)d * STEP, &digit[d]);
            sums[d] += digit[d];
        }
    }
    *head = (struct block_head){.scale = head->scale};
    int32_t sum = 0;
    UNROLL(d, digits)
        sum = sum * DIGIT_BASE + store_starts(head->starts[d], &sums[d], band->format);
    head->sum = (float)sum;
}

/* The scales come first, in a loop of their own, so that no block waits for its division. */
static void digitize(const struct band *shared, int row, const float *in, const float *steps) {
    const struct band band = *shared;
    const size_t block_bytes = band_block_bytes(&band);
    for (size_t i = 0; i < (size_t)band.blocks; i++) {
        struct block_head *heads = (struct block_head *)(band.data + i * block_bytes);
        heads[row].scale =
            block_scale(&band, (int)i, block_peak(in + i * band.block, band.block), steps);
    }
    for (size_t i = 0; i < (size_t)band.blocks; i++, in += band.block) {
        struct block_head *heads = (struct block_head *)(band.data + i * block_bytes);
        char *to = (char *)(heads + band.rows) + (size_t)row * band_input_bytes(&band) * STEP;
        if (band.pairs)
            digitize_block(&band, 1, true, heads + row, to, in);
        else if (band.digits == 1)
            digitize_block(&band, 1, false, heads + row, to, in);
        else
            digitize_block(&band, 2, false, heads + row, to, in);
    }
}
