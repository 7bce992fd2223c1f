/* Factors the inputs' second moments for GPTQ, and solves with the factor.
 *
 * With the inputs sorted by rising H[k][k], H + ridge = M D M^T, where M is lower triangular with
 * ones on its diagonal. Rounding from the last input to the first, each takes the earlier errors
 * times its column of M. That is GPTQ's update, with no inverse to compute. */
#pragma once

#include "lib/base/error.h"
#include "lib/quant/lanes.h"

/* The ridge holds this share of H's mean diagonal, unless that proves too little. */
#define USUAL_DAMPING 0.01f

/* A zeroed factor is safe to release. */
struct factor {
    const struct cpu_tier *tier;
    int size;
    int *order;        /* the input at each place */
    float *pivots;     /* D */
    struct rows pulls; /* -M below the diagonal, and its transpose above */
    float *ridge;      /* [inputs] */
    float damping;
};

/* Reads the lower triangle of `gram`, whose diagonal is finite and not all zero. Each input's ridge
 * also holds `shrinkage` times its own diagonal. While rounding errors leave a pivot too small, it
 * tries ten times the damping. */
bool factor_init(struct factor *factor, struct machine machine, struct rows gram, int size,
                 float shrinkage, struct error *err);
void factor_release(struct factor *factor);

/* From values[panels][inputs] to sorted[panels][places]. */
void factor_sort(const struct factor *factor, const struct line *values, int panels,
                 struct line *sorted);

/* Called when `value` has all that other places add to it. It leaves what the place passes on. */
typedef void factor_settle(void *context, int panel, int place, struct line *value);

/* Walks values[panels][places] from the last place to the first: each loses the later ones times
 * its column of M, and is settled. `settle` may be NULL. */
void factor_sweep_back(const struct factor *factor, struct line *values, int panels,
                       factor_settle *settle, void *context);
/* values[panels][places] = (H + ridge)^-1 values */
void factor_solve(const struct factor *factor, struct line *values, int panels);
