#include "lib/quant/scales.h"

#include <math.h>

#include "kernels/cpu/backend.h"

/* Builds a function for AVX2 as well. Sanitizers cannot run the code that chooses at start-up. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define WIDE __attribute__((target_clones("avx2", "default")))
#else
#define WIDE
#endif

/* The scales that a search tries take a group's largest weight to `first`, `first + step` and so
 * on. For NVFP4 they are E4M3 codes, counted from the usual one. */
static const struct {
    float first, step;
    int count;
} candidates[FORMAT_COUNT] = {
    [FORMAT_FP8] = {448, -16, 13}, /* most of an octave: the grid repeats in the next */
    [FORMAT_INT8] = {125.5f, 2, 13},
    [FORMAT_INT4] = {7, 0.25f, 13},
    [FORMAT_FP4] = {-2, 1, 10},
};

/* Some kernels take subnormal E4M3 scales for zero. */
enum { FP8_LEAST_NORMAL = 8, FP8_LARGEST_CODE = 126 };

/* Gives the group that holds `peak` the scale `top`. */
static float global_for(float peak, float top) {
    float global = 1 / peak * (FP4_LARGEST * top);
    return isfinite(global) ? global : 1;
}

/* A search needs room above the usual scales. */
float scales_weight_global(const struct recipe *recipe, const struct projection *projection) {
    float top = recipe->method == METHOD_RTN ? FP8_LARGEST : 256;
    return preset_has_global_scale(recipe->preset) ? global_for(projection->peak, top) : 1;
}

float scales_input_global(float peak) {
    return global_for(peak, FP8_LARGEST);
}

/* The scale as it is stored. One that would be zero becomes the format's epsilon. */
static float storable(enum format format, float scale) {
    static const float epsilons[FORMAT_COUNT] = {[FORMAT_F32] = 0x1p-23f,
                                                 [FORMAT_F16] = 0x1p-10f,
                                                 [FORMAT_BF16] = 0x1p-7f,
                                                 [FORMAT_FP8] = 0x1p-3f};
    char stored[sizeof(float)] = {0};
    format_set(format, stored, 0, scale);
    scale = format_get(format, stored, 0);
    return scale != 0 ? scale : epsilons[format];
}

static float usual_scale(const struct scale_rule *rule, float peak) {
    struct grid grid = formats[rule->recipe->preset->format].grid;
    return rule->global * (fabsf(peak) / ((grid.highest - grid.lowest) / 2));
}

/* The scales worth trying for a group whose largest weight is `peak`. Returns their count. */
static int list_candidates(const struct scale_rule *rule, float peak, struct line *list, int lane) {
    enum format format = rule->recipe->preset->format;
    if (rule->recipe->method == METHOD_RTN) {
        list->lane[lane] = storable(rule->format, usual_scale(rule, peak));
        return 1;
    }
    int usual = format == FORMAT_FP4 ? fp8_encode(usual_scale(rule, peak)) : 0;
    /* INT4 reaches -8 but only 7, so the largest weight is sent to the negative side. */
    float reach = format == FORMAT_INT4 && !rule->recipe->positive_scales ? -peak : fabsf(peak);
    for (int i = 0; i < candidates[format].count; i++) {
        float place = candidates[format].first + (float)i * candidates[format].step;
        int code = min_int(max_int(usual + (int)place, FP8_LEAST_NORMAL), FP8_LARGEST_CODE);
        list[i].lane[lane] =
            format == FORMAT_FP4 ? fp8_decode(code) : storable(rule->format, reach / place);
    }
    return candidates[format].count;
}

/* Each lane's first weight of the largest magnitude, with its sign. */
WIDE static void find_peaks(const struct line *weights, int count, struct line *out) {
    struct line peak = {0};
    for (int k = 0; k < count; k++)
        EACH_LANE(i) {
            float weight = weights[k].lane[i], old = peak.lane[i];
            peak.lane[i] = fabsf(weight) > fabsf(old) ? weight : old;
        }
    *out = peak;
}

WIDE static void add_errors(struct grid grid, float global, const struct line *weights,
                            const float *importance, int count, const struct line *scale,
                            struct line *errors) {
    struct line step, inverse, sum = *errors;
    EACH_LANE(i) {
        step.lane[i] = scale->lane[i] / global;
        inverse.lane[i] = 1 / step.lane[i];
    }
    for (int k = 0; k < count; k++) {
        float weight = importance ? importance[k] : 1;
#pragma GCC unroll 2
        EACH_LANE(i) {
            float wanted = weights[k].lane[i];
            float miss = grid_round(grid, wanted * inverse.lane[i]) * step.lane[i] - wanted;
            sum.lane[i] += miss * miss * weight;
        }
    }
    *errors = sum;
}

/* The largest weight of a block of panels, in every lane. */
static void find_block_peak(const struct line *weights, int panels, size_t inputs, int count,
                            struct line *peaks) {
    float largest = 0;
    for (int panel = 0; panel < panels; panel++) {
        find_peaks(weights + panel * inputs, count, peaks);
        EACH_LANE(i)
            largest = fmaxf(largest, fabsf(peaks->lane[i]));
    }
    EACH_LANE(i)
        peaks->lane[i] = largest;
}

/* For the `count` inputs from `first` on, of one panel or of a block. */
static struct line choose(const struct scale_rule *rule, const struct line *weights, int panels,
                          int first, int count) {
    const struct preset *preset = rule->recipe->preset;
    struct line peaks, list[16], least;
    int tries = 0;
    if (preset->block_rows > 1)
        find_block_peak(weights + first, panels, rule->inputs, count, &peaks);
    else
        find_peaks(weights + first, count, &peaks);
    EACH_LANE(i)
        tries = list_candidates(rule, peaks.lane[i], list, i);

    struct line best = list[0];
    for (int try = 0; tries > 1 && try < tries; try++) {
        struct line errors = {0};
        for (size_t panel = 0; panel < (size_t)panels; panel++)
            add_errors(
                formats[preset->format].grid, rule->global, weights + panel * rule->inputs + first,
                rule->importance ? rule->importance + first : NULL, count, &list[try], &errors);
        if (preset->block_rows > 1) {
            float total = lanes_sum(errors.lane);
            EACH_LANE(i)
                errors.lane[i] = total;
        }
        if (!try)
            least = errors;
        EACH_LANE(i) {
            float error = errors.lane[i], old = least.lane[i];
            float scale = list[try].lane[i], kept = best.lane[i];
            best.lane[i] = error < old ? scale : kept;
            least.lane[i] = error < old ? error : old;
        }
    }
    return best;
}

void scales_choose(const struct scale_rule *rule, const struct line *weights, int panels,
                   struct line *scales) {
    int groups = recipe_groups(rule->recipe, rule->inputs), count = rule->inputs / groups;
    int together = rule->recipe->preset->block_rows > 1 ? panels : 1;
    for (size_t panel = 0; panel < (size_t)panels; panel += together)
        for (int group = 0; group < groups; group++) {
            struct line scale =
                choose(rule, weights + panel * rule->inputs, together, group * count, count);
            for (int i = 0; i < together; i++)
                scales[(panel + i) * groups + group] = scale;
        }
}

WIDE static void round_lines(struct grid grid, float global, const struct line *restrict weights,
                             int count, const struct line *scale, struct line *restrict codes) {
    struct line step;
    EACH_LANE(i)
        step.lane[i] = scale->lane[i] / global;
    for (int k = 0; k < count; k++)
        EACH_LANE(i)
            codes[k].lane[i] = grid_round(grid, weights[k].lane[i] / step.lane[i]);
}

void scales_round(const struct scale_rule *rule, const struct line *weights, int count,
                  const struct line *scale, struct line *codes) {
    round_lines(formats[rule->recipe->preset->format].grid, rule->global, weights, count, scale,
                codes);
}
