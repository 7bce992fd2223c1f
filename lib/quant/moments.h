/* Sums over the calibration tokens, of a projection's inputs X and of some targets Y. */
#pragma once

#include "lib/base/error.h"
#include "lib/quant/lanes.h"

/* Zeroed moments are safe to release. */
struct moments {
    struct machine machine;
    int inputs, targets;
    float *peaks, *squares; /* [inputs]: the largest magnitude, and the diagonal of X^T X */
    struct rows gram;       /* [inputs][inputs]: the lower triangle of X^T X */
    struct rows cross;      /* [inputs][targets]: X^T Y */

    struct line *lines; /* the tokens in hand: X's panels, then Y's */
    struct rows turned; /* X^T */
};

/* With no `targets` there is no `gram` either. */
bool moments_init(struct moments *moments, struct machine machine, int inputs, int targets,
                  struct error *err);
void moments_add(struct moments *moments, struct rows x, struct rows y, int tokens);
void moments_release(struct moments *moments);
