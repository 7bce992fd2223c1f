/* The product kernel of the vector tiers. One register tile serves weights, keys and values, at
 * every row count; it is compiled for each shape and format. */
#pragma once

#include "kernels/cpu/simd.h"

/* Where a tile lies. Its panels are `spread` panels apart. */
struct tile {
    int row, panel, spread;
};

struct tile_sums {
    vec at[TILE_ROWS][TILE_PANELS][PARTS];
};

/* Adds one input's line of each panel to the sums. */
INLINE void tile_step(struct tile_sums *sums, enum format format, int rows, int panels,
                      const float *in, size_t in_stride, const char *line, size_t line_gap) {
    vec weights[TILE_PANELS][PARTS];
    UNROLL for (int p = 0; p < panels; p++)
        UNROLL for (int j = 0; j < PARTS; j++)
            weights[p][j] = vec_load_line(format, line + p * line_gap, j);
    UNROLL for (int r = 0; r < rows; r++) {
        vec x = vec_splat(in[r * in_stride]);
        UNROLL for (int p = 0; p < panels; p++)
            UNROLL for (int j = 0; j < PARTS; j++)
                sums->at[r][p][j] = vec_fma(x, weights[p][j], sums->at[r][p][j]);
    }
}

INLINE void tile_walk(struct tile_sums *sums, enum format format, int rows, int panels,
                      const struct product *job, struct tile tile) {
    const size_t step = line_bytes(format), gap = tile.spread * job->panel_stride;
    const size_t in_stride = job->in_stride;
    const int per_cache_line = 64 / (int)step;
    const float *in = job->in + tile.row * in_stride;
    for (int s = 0; s < job->strip_count; s++) {
        const struct strip strip = job->strips[s];
        const char *line = strip.lines + tile.panel * job->panel_stride;
        const float *end = in + strip.depth;
        while (end - in >= per_cache_line) {
            UNROLL for (int p = 0; p < panels; p++)
                __builtin_prefetch(line + p * gap + strip.ahead);
            UNROLL for (int k = 0; k < per_cache_line; k++, line += step)
                tile_step(sums, format, rows, panels, in++, in_stride, line, gap);
        }
        if (in < end)
            tile_step(sums, format, rows, panels, in++, in_stride, line, gap);
    }
}

INLINE float *tile_output(const struct product *job, struct tile tile, int r, int p, int j) {
    size_t panel = tile.panel + p * tile.spread;
    return job->out + (tile.row + r) * job->out_stride + panel * LANES + (size_t)j * WIDTH;
}

INLINE void tile_run(enum format format, int rows, int panels, const struct product *job,
                     struct tile tile) {
    struct tile_sums sums;
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int p = 0; p < panels; p++)
            UNROLL for (int j = 0; j < PARTS; j++)
                sums.at[r][p][j] =
                    job->resume ? vec_load(tile_output(job, tile, r, p, j)) : vec_splat(0);
    tile_walk(&sums, format, rows, panels, job, tile);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int p = 0; p < panels; p++)
            UNROLL for (int j = 0; j < PARTS; j++)
                vec_store(tile_output(job, tile, r, p, j), sums.at[r][p][j]);
}

/* Covers all panels for `rows` rows, with the widest tiles first. A tile's panels lie far apart, so
 * that from tile to tile each of them continues one long stream of memory. */
INLINE void tile_band(enum format format, int rows, const struct product *shared, int row) {
    const struct product job = *shared; /* a copy that no store can alias */
    int done = 0;
    UNROLL for (int halvings = 0; halvings < 3; halvings++) {
        const int panels = TILE_PANELS >> halvings;
        if (panels > tile_panels(TILE_LINES, rows))
            continue;
        int spread = (job.panels - done) / panels;
        for (int i = 0; i < spread; i++)
            tile_run(format, rows, panels, &job, (struct tile){row, done + i, spread});
        done += spread * panels;
    }
}

/* Each band is a function of its own, which leaves the compiler all registers for its loop. */
#define EACH_BAND(X, format) \
    X(format, 1) X(format, 2) X(format, 3) X(format, 4) X(format, 5) X(format, 6)
#define ALL_BANDS(X) EACH_BAND(X, FORMAT_F32) EACH_BAND(X, FORMAT_F16) EACH_BAND(X, FORMAT_BF16)
#define DEFINE_BAND(format, rows)                                            \
    static void band_##format##_##rows(const struct product *job, int row) { \
        tile_band(format, rows, job, row);                                   \
    }
#define LIST_BAND(format, rows) [format][(rows)-1] = band_##format##_##rows,

ALL_BANDS(DEFINE_BAND)

static void product(const struct product *job) {
    static void (*const bands[FORMAT_COUNT][TILE_ROWS])(const struct product *,
                                                        int) = {ALL_BANDS(LIST_BAND)};
    for (int row = 0, rows; row < job->rows; row += rows) {
        /* The last two bands share their rows evenly: a thin one would wait on FMA latency. */
        int left = job->rows - row;
        rows = left <= TILE_ROWS ? left : left < 2 * TILE_ROWS ? (left + 1) / 2 : TILE_ROWS;
        bands[job->format][rows - 1](job, row);
    }
}
