/* Sums over the calibration tokens, of a projection's inputs X and of some targets Y. */
#pragma once

#include "lib/base/error.h"
#include "lib/quant/lanes.h"

/* Zeroed moments are safe to release. */
struct moments {
    struct machine machine;
    int inputs, targets;
    size_t tokens;          /* that counted */
    float *peaks, *squares; /* [inputs]: the largest magnitude, and the diagonal of X^T X */
    struct rows gram;       /* [inputs][inputs]: the lower triangle of X^T X */
    struct rows cross;      /* [inputs][targets]: X^T Y */

    int thinning, skip; /* one token in `thinning` counts; the next does after `skip` others */
    int waiting;        /* tokens that are packed, but not yet in `gram` and `cross` */
    struct line *lines; /* those tokens: X's panels, then Y's */
    struct rows turned; /* their X^T */
};

/* With no `targets` there is no `gram` either. */
bool moments_init(struct moments *moments, struct machine machine, int inputs, int targets,
                  int thinning, struct error *err);
void moments_add(struct moments *moments, struct rows x, struct rows y, int tokens);
/* Makes `gram` and `cross` hold all that was added. */
void moments_finish(struct moments *moments);
void moments_release(struct moments *moments);
