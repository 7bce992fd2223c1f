#include "lib/quant/fit.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/backend.h"

/* The whole way would also fit the noise of the calibration text. */
#define REFIT_STEP 0.5f
/* So would a ridge that ignores how few tokens there are for each input. */
#define SHRINKAGE 3.0f

enum { BAND = 4 * TILE_ROWS };

bool fit_init(struct fit *fit, const struct moments *m, enum target target, struct error *err) {
    *fit = (struct fit){.target = target, .cross = m->cross};
    double mean = 0;
    for (int k = 0; k < m->inputs; k++)
        mean += (double)m->squares[k] / m->inputs;
    if (!isfinite(mean))
        return error_fail(err, "its inputs overflow on this data; quantize without --data");
    if (mean == 0)
        return true;
    fit->importance = calloc(m->inputs, sizeof *fit->importance);
    if (!fit->importance)
        return error_memory(err);
    for (int k = 0; k < m->inputs; k++) {
        fit->input_peak = fmaxf(fit->input_peak, m->peaks[k]);
        fit->importance[k] = (float)(m->squares[k] / mean) + USUAL_DAMPING;
    }
    const float shrinkage = SHRINKAGE * (float)m->inputs / (float)m->tokens;
    return !m->targets || factor_init(&fit->factor, m->machine, m->gram, m->inputs, shrinkage, err);
}

void fit_release(struct fit *fit) {
    free(fit->importance);
    factor_release(&fit->factor);
    *fit = (struct fit){0};
}

/* The best weights are W + H^-1 X^T (X' - X) W, where X' are the exact model's inputs. */
static void aim_at_drift(const struct fit *fit, const struct line *weights, int panels,
                         struct line *out) {
    const size_t inputs = fit->factor.size;
    memset(out, 0, panels * inputs * sizeof *out);
    for (size_t k = 0; k < inputs; k += BAND)
        for (int panel = 0; panel < panels; panel++)
            add_product(fit->factor.tier, rows_of_lines(out + panel * inputs + k),
                        rows_from(fit->cross, k, 0), min_int(BAND, (int)(inputs - k)),
                        weights + panel * inputs, 1, (int)inputs);
}

/* The best weights are H^-1 (X^T Y + ridge W): the ridge draws them toward W, not toward zero. */
static void aim_at_outputs(const struct fit *fit, const struct line *weights, int first, int panels,
                           struct line *out) {
    const size_t inputs = fit->factor.size;
    for (size_t k = 0; k < inputs; k++)
        for (size_t panel = 0; panel < (size_t)panels; panel++) {
            struct line sum, weight = weights[panel * inputs + k];
            memcpy(&sum, row_at(fit->cross, k) + first + panel * LANES, sizeof sum);
            EACH_LANE(i)
                sum.lane[i] += fit->factor.ridge[k] * weight.lane[i];
            out[panel * inputs + k] = sum;
        }
}

void fit_refit(const struct fit *fit, const struct line *weights, int first, int panels,
               struct line *wanted, struct line *spare) {
    const struct factor *f = &fit->factor;
    const size_t inputs = f->size, lines = panels * inputs;
    if (fit->target == TARGET_DRIFT)
        aim_at_drift(fit, weights, panels, wanted);
    else
        aim_at_outputs(fit, weights, first, panels, wanted);
    factor_sort(f, wanted, panels, spare);
    factor_solve(f, spare, panels);

    const float kept = fit->target == TARGET_DRIFT ? 1 : 1 - REFIT_STEP;
    for (size_t start = 0; start < lines; start += inputs)
        for (size_t place = 0; place < inputs; place++) {
            struct line line = weights[start + f->order[place]];
            EACH_LANE(i)
                line.lane[i] = kept * line.lane[i] + REFIT_STEP * spare[start + place].lane[i];
            wanted[start + f->order[place]] = line;
        }
}
