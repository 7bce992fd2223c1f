/* Prepares the inputs of a product: rounds them as asked, and turns them into digits for integer
 * weights. */
#pragma once

#include "kernels/cpu/backend.h"

/* The most rows that are prepared at once. */
enum { ROUNDED_ROWS = 96 * TILE_ROWS };

/* A product's inputs, as its kernel takes them. They last until the next product. */
struct inputs {
    struct buffer floats; /* for float weights */
    struct band digits;   /* for the others: the first band. The last may have fewer rows */
};

/* Makes room for the inputs of `matrix`. False when memory runs out. */
bool rounding_reserve(struct cpu *cpu, const struct matrix *matrix);

/* All the rows of `in`, at most ROUNDED_ROWS. */
struct inputs round_inputs(struct cpu *cpu, const struct buffer *in, struct rounding rounding,
                           const struct matrix *matrix);

/* The band that holds `row`. */
static inline struct band band_of(const struct inputs *inputs, int row) {
    struct band band = inputs->digits;
    int index = row / band.rows;
    band.data += (size_t)index * band.blocks * band_block_bytes(&band);
    band.rows = min_int(band.rows, inputs->floats.rows - index * band.rows);
    return band;
}
