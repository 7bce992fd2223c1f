/* What the data says about one projection, in the form that its rounding needs. */
#pragma once

#include "lib/quant/factor.h"
#include "lib/quant/moments.h"

/* What Y is in the moments' X^T Y. */
enum target {
    TARGET_DRIFT,   /* the exact model's inputs, less X */
    TARGET_OUTPUTS, /* the outputs that the projection should give */
};

/* A zeroed fit is safe to release. */
struct fit {
    float input_peak;  /* 0: the data tells nothing, and the rest is empty */
    float *importance; /* [inputs]: the damped diagonal of X^T X, over its mean */

    /* For GPTQ; otherwise the factor's size is 0. */
    struct factor factor;
    enum target target;
    struct rows cross; /* the moments' own */
};

bool fit_init(struct fit *fit, const struct moments *moments, enum target target,
              struct error *err);
void fit_release(struct fit *fit);

/* wanted = `weights`, moved halfway to those that best give the targets. All three arrays are
 * [panels][inputs], for the outputs from `first` on; `spare` is overwritten. */
void fit_refit(const struct fit *fit, const struct line *weights, int first, int panels,
               struct line *wanted, struct line *spare);
