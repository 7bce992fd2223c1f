#include "lib/quant/factor.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/backend.h"

enum {
    BLOCK_PANELS = 4,
    BLOCK = BLOCK_PANELS * LANES, /* the columns that are factored together */
    BAND = 2 * TILE_ROWS,         /* the rows of one item, or of one step of a sweep */
    MOST_TRIES = 5,
};

struct elimination {
    struct factor *factor;
    struct rows gram;
    float shrinkage;
    int first, width;           /* the block of columns in hand */
    struct line *above;         /* [BLOCK_PANELS][first]: D M^T in the block's columns */
    float within[BLOCK][BLOCK]; /* the same for the block's own rows */
};

static int compare_diagonals(const void *a, const void *b, void *context) {
    const struct rows *gram = context;
    int i = *(const int *)a, j = *(const int *)b;
    float x = row_at(*gram, i)[i], y = row_at(*gram, j)[j];
    return x != y ? (x > y) - (x < y) : j - i;
}

static void gather_rows(void *context, int first, int end, int thread) {
    (void)thread;
    const struct elimination *e = context;
    const int *order = e->factor->order;
    for (int i = first; i < end; i++) {
        float *row = row_at(e->factor->pulls, i);
        for (int j = 0; j <= i; j++)
            row[j] = row_at(e->gram, max_int(order[i], order[j]))[min_int(order[i], order[j])];
        row[i] += e->factor->ridge[order[i]];
    }
}

static void pack_above(struct elimination *e) {
    for (int panel = 0; panel < ceil_div(e->width, LANES); panel++)
        for (int k = 0; k < e->first; k++) {
            struct line *line = &e->above[(size_t)panel * e->first + k];
            float pivot = e->factor->pivots[k];
            memcpy(line, row_at(e->factor->pulls, k) + e->first + (size_t)panel * LANES,
                   sizeof *line);
            EACH_LANE(i)
                line->lane[i] *= -pivot;
        }
}

/* Takes the block's columns out of row `i`, one after another. */
static void finish_row(struct elimination *e, int i, const float sums[BLOCK]) {
    struct factor *f = e->factor;
    const int own = i - e->first;
    float left[BLOCK];
    memcpy(left, sums, sizeof left);
    for (int j = 0; j < min_int(own, e->width); j++) {
        float pull = -left[j] / f->pivots[e->first + j];
        row_at(f->pulls, i)[e->first + j] = row_at(f->pulls, e->first + j)[i] = pull;
        if (own < e->width)
            e->within[j][own] = left[j];
        for (int later = 0; later < BLOCK; later++)
            left[later] += pull * e->within[j][later];
    }
    if (own < e->width)
        f->pivots[i] = left[own];
}

static void finish_band(struct elimination *e, int row, int count) {
    const struct factor *f = e->factor;
    float sums[BAND][BLOCK] = {0};
    for (int i = 0; i < count; i++)
        memcpy(sums[i], row_at(f->pulls, row + i) + e->first,
               min_int(e->width, row + i - e->first + 1) * sizeof(float));
    add_product(f->tier, (struct rows){sums[0], BLOCK}, rows_from(f->pulls, row, 0), count,
                e->above, ceil_div(e->width, LANES), e->first);
    for (int i = 0; i < count; i++)
        finish_row(e, row + i, sums[i]);
}

static void finish_bands_below(void *context, int first, int end, int thread) {
    (void)thread;
    struct elimination *e = context;
    for (int band = first; band < end; band++) {
        int row = e->first + e->width + band * BAND;
        finish_band(e, row, min_int(BAND, e->factor->size - row));
    }
}

static bool eliminate(struct elimination *e, struct pool *pool) {
    const struct factor *f = e->factor;
    pool_run(pool, f->size, gather_rows, e);
    for (e->first = 0; e->first < f->size; e->first += BLOCK) {
        e->width = min_int(BLOCK, f->size - e->first);
        const int end = e->first + e->width;
        memset(e->within, 0, sizeof e->within);
        pack_above(e);
        for (int row = e->first; row < end; row += BAND)
            finish_band(e, row, min_int(BAND, end - row));
        /* With exact sums, no pivot would be under the ridge. */
        for (int i = e->first; i < end; i++)
            if (!(f->pivots[i] > f->ridge[f->order[i]] / 4 && isfinite(f->pivots[i])))
                return false;
        pool_run(pool, ceil_div(f->size - end, BAND), finish_bands_below, e);
    }
    return true;
}

static bool damp_and_eliminate(struct elimination *e, struct pool *pool, struct error *err) {
    struct factor *f = e->factor;
    double trace = 0;
    for (int i = 0; i < f->size; i++) {
        trace += row_at(e->gram, i)[i];
        f->order[i] = i;
    }
    qsort_r(f->order, f->size, sizeof *f->order, compare_diagonals, &e->gram);
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        f->damping = tries ? f->damping * 10 : USUAL_DAMPING;
        for (int i = 0; i < f->size; i++)
            f->ridge[i] =
                (float)(f->damping * trace / f->size) + e->shrinkage * row_at(e->gram, i)[i];
        if (eliminate(e, pool))
            return true;
    }
    return error_fail(err, "no damping makes the moments of its inputs positive definite; use "
                           "--method search");
}

bool factor_init(struct factor *factor, struct machine machine, struct rows gram, int size,
                 float shrinkage, struct error *err) {
    *factor = (struct factor){
        .tier = machine.tier,
        .size = size,
        .order = calloc(size, sizeof(int)),
        .ridge = calloc(size, sizeof(float)),
        .pivots = calloc(size, sizeof(float)),
    };
    struct elimination e = {factor, gram, shrinkage,
                            .above = calloc((size_t)size * BLOCK_PANELS, sizeof(struct line))};
    bool ok = factor->order && factor->pivots && factor->ridge && e.above &&
                      rows_init(&factor->pulls, size, size)
                  ? damp_and_eliminate(&e, machine.pool, err)
                  : error_memory(err);
    free(e.above);
    return ok;
}

void factor_release(struct factor *factor) {
    free(factor->order);
    free(factor->pivots);
    free(factor->ridge);
    free(factor->pulls.data);
    *factor = (struct factor){0};
}

void factor_sort(const struct factor *f, const struct line *values, int panels,
                 struct line *sorted) {
    for (int panel = 0; panel < panels; panel++, values += f->size)
        for (int place = 0; place < f->size; place++)
            *sorted++ = values[f->order[place]];
}

/* Adds to the `count` places from `first` on what the places from `from` up to `to` pass on. */
static void pull(const struct factor *f, struct line *values, int first, int count, int from,
                 int to) {
    add_product(f->tier, rows_of_lines(values + first), rows_from(f->pulls, first, from), count,
                values + from, 1, to - from);
}

static void sweep_forward(const struct factor *f, struct line *values, int panels) {
    for (int first = 0; first < f->size; first += BAND)
        for (int panel = 0; panel < panels; panel++) {
            struct line *own = values + (size_t)panel * f->size;
            int end = min_int(first + BAND, f->size);
            pull(f, own, first, end - first, 0, first);
            for (int place = first; place < end; place++)
                pull(f, own, place, 1, first, place);
        }
}

void factor_sweep_back(const struct factor *f, struct line *values, int panels,
                       factor_settle *settle, void *context) {
    for (int end = f->size; end > 0; end -= BAND)
        for (int panel = 0; panel < panels; panel++) {
            struct line *own = values + (size_t)panel * f->size;
            int first = max_int(end - BAND, 0);
            pull(f, own, first, end - first, end, f->size);
            for (int place = end - 1; place >= first; place--) {
                pull(f, own, place, 1, place + 1, end);
                if (settle)
                    settle(context, panel, place, &own[place]);
            }
        }
}

void factor_solve(const struct factor *f, struct line *values, int panels) {
    sweep_forward(f, values, panels);
    for (size_t at = 0; at < (size_t)panels * f->size; at++) {
        float pivot = f->pivots[at % f->size];
        EACH_LANE(i)
            values[at].lane[i] /= pivot;
    }
    factor_sweep_back(f, values, panels, NULL, NULL);
}
