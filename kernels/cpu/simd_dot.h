/* The integer product of the vector tiers (see dot.h), compiled for each format and band shape. */
#pragma once

#include "kernels/cpu/simd.h"

/* A multiplier that saturates on whole bytes takes an INT8 weight as two nibbles, the upper first.
 */
#define PIECES(format) ((format) == FORMAT_INT8 && !DOT_WHOLE_BYTES ? 2 : 1)

enum { WHOLE = -1 }; /* in place of a piece */

/* Four weights for each lane: those of a step's even inputs, or of its odd ones. */
INLINE ivec load_weights(enum format format, const char *step, int odd, int part, int piece) {
    const bool bytes = format == FORMAT_INT8;
    uvec words = (uvec)vec_load(step + (part + (bytes ? odd * PARTS : 0)) * sizeof(vec));
    if (bytes && (DOT_WHOLE_BYTES || piece == WHOLE))
        return (ivec)words;
    ivec nibbles = (ivec)((bytes ? !piece : odd) ? words >> 4 : words) & 0x0F0F0F0F;
    return format == FORMAT_FP4 ? dot_look_up(nibbles) : nibbles;
}

/* A row has a chain for each digit and piece. The chains of `parts` parts of a line fill the
 * registers. */
typedef ivec dot_sums[MOST_BAND_ROWS][2][PARTS];

struct dot_shape {
    enum format format;
    int rows, digits, pieces, parts;
};

/* One block of one panel. */
struct dot_place {
    const char *group, *codes;
    const struct block_head *heads;
    float *out;
};

INLINE void dot_begin(dot_sums sums, struct dot_shape s, const struct block_head *heads) {
    UNROLL(i, s.rows * s.digits) {
        ivec start = dot_start(s.format, heads[i / s.digits].starts[i % s.digits]);
        UNROLL(p, s.parts) {
            sums[i][0][p] = start;
            sums[i][1][p] = (ivec){0};
        }
    }
}

INLINE void dot_half_step(dot_sums sums, struct dot_shape s, const char *step, const char *digits,
                          int odd, int part) {
    ivec weights[2][PARTS];
    UNROLL(c, s.pieces * s.parts)
        weights[c / s.parts][c % s.parts] =
            load_weights(s.format, step, odd, part + c % s.parts, c / s.parts);
    UNROLL(i, s.rows * s.digits) {
        ivec x = ivec_splat_word(digits + (size_t)(2 * i + odd) * (STEP / 2));
        UNROLL(c, s.pieces * s.parts) {
            ivec *sum = &sums[i][c / s.parts][c % s.parts];
            *sum = dot_add(s.format, *sum, weights[c / s.parts][c % s.parts], x);
        }
    }
}

INLINE ivec dot_total(dot_sums sums, struct dot_shape s, int row, int p) {
    ivec total = {0};
    UNROLL(d, s.digits)
        UNROLL(piece, s.pieces) {
            int factor = (d < s.digits - 1 ? DIGIT_BASE : 1) * (piece < s.pieces - 1 ? 16 : 1);
            total += dot_end(sums[row * s.digits + d][piece][p], factor);
        }
    return total;
}

/* Adds a block's whole-number `sums`, for `parts` parts of a line from `part` on, to the outputs.
 */
INLINE void dot_finish(ivec sums[][PARTS], int rows, int parts, const struct dot *job,
                       struct dot_place at, int part) {
    const struct panel_layout *layout = &job->layout;
    vec totals[MOST_BAND_ROWS][PARTS], scales[PARTS];
    UNROLL(i, rows * parts)
        totals[i / parts][i % parts] = __builtin_convertvector(sums[i / parts][i % parts], vec);
    if (__builtin_expect(layout->zeros_at, 0))
        UNROLL(i, rows * parts) {
            vec zeros = vec_load_line(ZEROS_FORMAT, at.group + layout->zeros_at, part + i % parts);
            vec *total = &totals[i / parts][i % parts];
            *total = vec_fma(-zeros, vec_splat(at.heads[i / parts].sum), *total);
        }
    if (layout->codes_at)
        vec_load_scales(scales, layout->scale_format, at.group);
    else
        UNROLL(p, PARTS)
            scales[p] = vec_splat(1);
    float *out = at.out + (size_t)part * WIDTH;
    UNROLL(row, rows) {
        const vec scale = vec_splat(at.heads[row].scale);
        UNROLL(p, parts)
            vec_store(out + (size_t)p * WIDTH, vec_fma(totals[row][p], scales[part + p] * scale,
                                                       vec_load(out + (size_t)p * WIDTH)));
        out += job->out_stride;
    }
}

INLINE void dot_block(struct dot_shape s, const struct dot *job, struct dot_place at) {
    const int steps_a_turn = s.rows == 1 ? SHORTEST_SPAN / STEP : 1;
    __builtin_prefetch(at.group + job->ahead);
    UNROLL(pass, PARTS / s.parts) {
        dot_sums sums;
        dot_begin(sums, s, at.heads);
        const char *step = at.codes, *digits = (const char *)(at.heads + s.rows);
        int left = job->band.block;
        do {
            UNROLL(turn, steps_a_turn) {
                UNROLL(line, !pass * (int)(step_bytes(s.format) / CACHE_LINE))
                    __builtin_prefetch(step + job->ahead + (size_t)line * CACHE_LINE);
                dot_half_step(sums, s, step, digits, 0, pass * s.parts);
                dot_half_step(sums, s, step, digits, 1, pass * s.parts);
                step += step_bytes(s.format);
                digits += (size_t)s.rows * s.digits * STEP;
            }
        } while (left -= steps_a_turn * STEP);
        ivec totals[MOST_BAND_ROWS][PARTS];
        UNROLL(i, s.rows * s.parts)
            totals[i / s.parts][i % s.parts] = dot_total(sums, s, i / s.parts, i % s.parts);
        dot_finish(totals, s.rows, s.parts, job, at, pass * s.parts);
    }
}

/* NVFP4's blocks are so short that the tests between them count, so its kernels are compiled with
 * its layout known. */
INLINE bool is_nvfp4(const struct dot *job) {
    return job->band.format == FORMAT_FP4 && job->layout.group == SHORTEST_SPAN &&
           job->layout.codes_at && job->layout.scale_format == FORMAT_FP8;
}

/* A copy, which no store to `out` can change. */
INLINE struct dot own_job(const struct dot *shared, bool nvfp4) {
    struct dot job = *shared;
    if (nvfp4) {
        job.band.block = SHORTEST_SPAN;
        job.layout = (struct panel_layout){SHORTEST_SPAN, FORMAT_FP8, .codes_at = LANES,
                                           .group_bytes = LANES + SHORTEST_SPAN / STEP *
                                                                      step_bytes(FORMAT_FP4),
                                           .bytes = job.layout.bytes};
    }
    return job;
}

/* Walks `streams` panels that lie `spread` apart, a block of each in turn. */
INLINE void dot_walk(struct dot_shape s, const struct dot job, int panel, int streams, int spread) {
    const size_t gap = spread * job.layout.bytes, block_bytes = band_block_bytes(&job.band);
    const size_t code_bytes = job.band.block / STEP * step_bytes(s.format);
    const char *group = job.weights + panel * job.layout.bytes,
               *codes = group + job.layout.codes_at;
    const char *block = job.band.data, *end = block + job.band.blocks * block_bytes;
    for (; block < end; block += block_bytes) {
        struct dot_place at = {group, codes, (const void *)block, job.out + (size_t)panel * LANES};
        for (int stream = 0; stream < streams; stream++) {
            dot_block(s, &job, at);
            at.group += gap;
            at.codes += gap;
            at.out += (size_t)spread * LANES;
        }
        codes += code_bytes;
        if (codes == group + job.layout.group_bytes) {
            group = codes;
            codes += job.layout.codes_at;
        }
    }
}

/* As with the float tiles, shapes that do not fit the tier compile to nothing. */
#define FEW_ROWS(X, format, digits) \
    X(format, digits, 1) X(format, digits, 2) X(format, digits, 3) X(format, digits, 4)
#define MANY_ROWS(X, format) X(format, 1, 5) X(format, 1, 6) X(format, 1, 7) X(format, 1, 8)
#define BAND_SHAPES(X, format) FEW_ROWS(X, format, 1) FEW_ROWS(X, format, 2) MANY_ROWS(X, format)
#define ALL_BANDS(X) BAND_SHAPES(X, INT8) BAND_SHAPES(X, INT4) BAND_SHAPES(X, FP4)
#define DEFINE_BAND(format, digits, rows)                                                        \
    static void band_##format##_##digits##x##rows(const struct dot *job, int panel, int streams, \
                                                  int spread) {                                  \
        const bool fits = (rows) * (digits)*PIECES(FORMAT_##format) <= BAND_LINES;               \
        const struct dot_shape shape = {FORMAT_##format, rows, digits, PIECES(FORMAT_##format),  \
                                        fits ? PARTS : (PARTS + 1) / 2};                         \
        if ((rows) * (digits) > BAND_LINES)                                                      \
            return;                                                                              \
        if (FORMAT_##format == FORMAT_FP4 && is_nvfp4(job))                                      \
            dot_walk(shape, own_job(job, true), panel, streams, spread);                         \
        else                                                                                     \
            dot_walk(shape, own_job(job, false), panel, streams, spread);                        \
    }
#define LIST_BAND(format, digits, rows) \
    [FORMAT_##format][digits][rows] = band_##format##_##digits##x##rows,

ALL_BANDS(DEFINE_BAND)

typedef void band_function(const struct dot *job, int panel, int streams, int spread);
static band_function *const bands[FORMAT_COUNT][3][MOST_BAND_ROWS + 1] = {ALL_BANDS(LIST_BAND)};

/* The panels of a walk lie far apart, so that from walk to walk each continues one long stream. */
static void dot(const struct dot *job) {
    band_function *walk = bands[job->band.format][job->band.digits][job->band.rows];
    const int spread = job->panels / TILE_PANELS, rest = job->panels % TILE_PANELS;
    for (int i = 0; i < spread; i++)
        walk(job, i, TILE_PANELS, spread);
    if (rest)
        walk(job, job->panels - rest, rest, 1);
}
