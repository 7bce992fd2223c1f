/* The product kernel of the vector tiers. One register tile serves weights, keys and values, at
 * every row count; it is compiled for each shape and format. */
#pragma once

#include "kernels/cpu/simd.h"

/* Where a tile lies. Its panels are `spread` panels apart. */
struct tile {
    int row, panel, spread;
};

typedef vec tile_sums[TILE_ROWS][TILE_PANELS * PARTS];

/* Adds one input's line of each panel to the sums. Whichever operand needs fewer registers is
 * loaded first and held; the other passes through one register. */
INLINE void tile_step(tile_sums sums, enum format format, int rows, int panels, const float *in,
                      size_t in_stride, const char *line, size_t line_gap) {
    const int columns = panels * PARTS;
    vec x[TILE_ROWS], weights[TILE_PANELS * PARTS];
    UNROLL(i, rows * columns) {
        int r = rows < columns ? i % rows : i / columns,
            c = rows < columns ? i / rows : i % columns;
        if (c == 0)
            x[r] = vec_splat(in[r * in_stride]);
        if (r == 0 && c % PARTS == 0)
            vec_load_parts(weights + c, format, line + c / PARTS * line_gap, true);
        sums[r][c] = vec_fma(x[r], weights[c], sums[r][c]);
    }
}

INLINE void tile_walk(tile_sums sums, enum format format, int rows, int panels,
                      const struct product *job, struct tile tile) {
    const size_t step = line_bytes(format), gap = tile.spread * job->panel_stride;
    const size_t in_stride = job->in_stride;
    const float *in = job->in + tile.row * in_stride;
    const struct strip *strip = job->strips;
    do {
        const char *line = strip->lines + tile.panel * job->panel_stride;
        const ptrdiff_t ahead = strip->ahead;
        const float *end = in + strip->depth;
        do {
            UNROLL(p, panels)
                __builtin_prefetch(line + p * gap + ahead);
            tile_step(sums, format, rows, panels, in, in_stride, line, gap);
            line += step;
        } while (++in < end);
    } while (++strip < job->strips + job->strip_count);
}

INLINE float *tile_output(const struct product *job, struct tile tile, int r, size_t c) {
    size_t panel = tile.panel + c / PARTS * tile.spread;
    return job->out + (tile.row + r) * job->out_stride + panel * LANES + c % PARTS * WIDTH;
}

INLINE void tile_scale(tile_sums sums, int rows, int panels, const struct product *job,
                       struct tile tile) {
    UNROLL(p, panels) {
        vec scales[PARTS];
        vec_load_scales(scales, job->scale_format,
                        job->scales + (tile.panel + p * tile.spread) * job->scale_stride);
        UNROLL(i, rows * PARTS) {
            int r = i / PARTS, c = p * PARTS + i % PARTS;
            sums[r][c] =
                vec_fma(sums[r][c], scales[i % PARTS], vec_load(tile_output(job, tile, r, c)));
        }
    }
}

INLINE void tile_run(enum format format, int rows, int panels, const struct product *job,
                     struct tile tile) {
    tile_sums sums = {0};
    if (job->resume)
        UNROLL(i, rows * panels * PARTS)
            sums[i % rows][i / rows] = vec_load(tile_output(job, tile, i % rows, i / rows));
    tile_walk(sums, format, rows, panels, job, tile);
    __asm__("" : "+r"(job)); /* so that no output address is held across the loop */
    if ((format == FORMAT_FP8 || format == FORMAT_F16) && job->scales)
        tile_scale(sums, rows, panels, job, tile);
    const struct product place = {.out = job->out, .out_stride = job->out_stride};
    UNROLL(i, rows * panels * PARTS)
        vec_store(tile_output(&place, tile, i % rows, i / rows), sums[i % rows][i / rows]);
}

/* Each tile is a function of its own, which leaves the compiler all registers for its loop. Shapes
 * that do not fit the tier's registers are never called, and compile to nothing. */
#define WIDTHS(X, format, rows) X(format, rows, 1) X(format, rows, 2) X(format, rows, 4)
#define SHORT_TILES(X, format) WIDTHS(X, format, 1) WIDTHS(X, format, 2) WIDTHS(X, format, 3)
#define TALL_TILES(X, format) WIDTHS(X, format, 4) WIDTHS(X, format, 5) WIDTHS(X, format, 6)
#define TILE_SHAPES(X, format) SHORT_TILES(X, format) TALL_TILES(X, format)
#define ALL_TILES(X) \
    TILE_SHAPES(X, F32) TILE_SHAPES(X, F16) TILE_SHAPES(X, BF16) TILE_SHAPES(X, FP8)
#define DEFINE_TILE(format, rows, panels)                                                        \
    static void tile_##format##_##rows##x##panels(const struct product *job, int row, int panel, \
                                                  int spread) {                                  \
        if ((rows) * (panels) <= TILE_LINES)                                                     \
            tile_run(FORMAT_##format, rows, panels, job, (struct tile){row, panel, spread});     \
    }
#define LIST_TILE(format, rows, panels) \
    [FORMAT_##format][rows][panels] = tile_##format##_##rows##x##panels,

ALL_TILES(DEFINE_TILE)

typedef void tile_function(const struct product *job, int row, int panel, int spread);
static tile_function *const tiles[FLOAT_FORMATS][TILE_ROWS + 1][TILE_PANELS + 1] = {
    ALL_TILES(LIST_TILE)};

/* Covers all panels for `rows` rows, with the widest tiles first. A tile's panels lie far apart, so
 * that from tile to tile each of them continues one long stream of memory. */
static void product_band(const struct product *job, int row, int rows) {
    for (int panels = tile_panels(TILE_LINES, rows), done = 0; done < job->panels; panels /= 2) {
        int spread = (job->panels - done) >> __builtin_ctz(panels);
        for (int i = 0; i < spread; i++)
            tiles[job->format][rows][panels](job, row, done + i, spread);
        done += spread * panels;
    }
}

static void product(const struct product *job) {
    for (int row = 0, rows; row < job->rows; row += rows) {
        /* The last two bands share their rows evenly: a thin one would wait on FMA latency. */
        int left = job->rows - row;
        rows = left <= TILE_ROWS ? left : left < 2 * TILE_ROWS ? (left + 1) / 2 : TILE_ROWS;
        product_band(job, row, rows);
    }
}

static void widen(char *out, const char *in, int lines) {
    for (size_t i = 0; i < (size_t)lines; i++) {
        line_halves halves;
        __builtin_prefetch(in + (i + 64) * LANES);
        fp8_as_halves(&halves, in + i * LANES);
        memcpy(out + i * sizeof halves, &halves, sizeof halves);
    }
}
