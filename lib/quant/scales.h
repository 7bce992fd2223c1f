/* Chooses scales: as compressed-tensors does, or by the least squared error among a few. */
#pragma once

#include "lib/quant/lanes.h"
#include "lib/quant/recipe.h"

/* The scales of one tensor. A weight is code * scale / global. */
struct scale_rule {
    const struct recipe *recipe;
    enum format format;
    float global;
    int inputs;
    const float *importance; /* [inputs]: what each input's squared error counts; NULL: alike */
};

/* NVFP4's divisors: of a projection's weights (1 in other formats), and of inputs that reach
 * `peak`. */
float scales_weight_global(const struct recipe *recipe, const struct projection *projection);
float scales_input_global(float peak);

/* Fills scales[panels][groups] for weights[panels][inputs]. Where a preset's outputs share scales,
 * the panels are one such block. */
void scales_choose(const struct scale_rule *rule, const struct line *weights, int panels,
                   struct line *scales);

/* The nearest codes to `count` lines of weights that share `scale`. */
void scales_round(const struct scale_rule *rule, const struct line *weights, int count,
                  const struct line *scale, struct line *codes);
