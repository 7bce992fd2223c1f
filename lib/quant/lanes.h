/* Weights are worked on in panels, as the product kernel reads them: a lane for each output and a
 * line for each input. No sum runs across lanes, so the vector width changes no result. */
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/line.h"
#include "kernels/cpu/pool.h"

struct line {
    float lane[LANES];
};

/* Compilers turn such a loop into vector code. */
#define EACH_LANE(i) for (int(i) = 0; (i) < LANES; (i)++)

/* Rows of floats. */
struct rows {
    float *data;
    size_t stride;
};

/* Zeros, laid out as the CPU back end's buffers are. The caller frees `data`. */
bool rows_init(struct rows *rows, size_t count, int width);
uint64_t rows_bytes(size_t count, int width);

static inline float *row_at(struct rows rows, size_t row) {
    return rows.data + row * rows.stride;
}

static inline struct rows rows_from(struct rows rows, size_t row, size_t column) {
    return (struct rows){row_at(rows, row) + column, rows.stride};
}

static inline struct rows rows_of_lines(struct line *lines) {
    return (struct rows){lines->lane, LANES};
}

static inline struct rows rows_of(const struct buffer *buffer) {
    return (struct rows){buffer->data, buffer->stride};
}

/* The kernels and threads of a CPU back end. Sharing them keeps two pools from competing. */
struct machine {
    const struct cpu_tier *tier;
    struct pool *pool;
};

struct machine machine_of(struct backend *b);

/* Fills LANES rows of `count` values. */
void lines_to_rows(struct rows out, const struct line *lines, int count);

/* out[count][panels * LANES] += in[count][depth] * lines[panels][depth] */
void add_product(const struct cpu_tier *tier, struct rows out, struct rows in, int count,
                 const struct line *lines, int panels, int depth);
