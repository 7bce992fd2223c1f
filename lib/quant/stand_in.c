#include "lib/quant/stand_in.h"

#include "lib/quant/scales.h"

/* Inputs are rounded as the scheme declares. Where it keeps them they go to INT8, which is fastest
 * and errs far less than 4-bit weights do. */
static struct rounding input_rounding(const struct recipe *recipe, float input_peak) {
    const struct preset *preset = recipe->preset;
    if (!preset->rounds_inputs)
        return (struct rounding){SCALING_BLOCKS, .format = FORMAT_INT8};
    if (recipe_has_input_scale(recipe))
        return (struct rounding){SCALING_NVFP4, FORMAT_FP4, recipe->group,
                                 .scale = 1 / scales_input_global(input_peak)};
    return (struct rounding){SCALING_DYNAMIC, preset->format, .span = recipe->group};
}

bool stand_in_init(struct linear *linear, struct backend *b, const struct recipe *recipe,
                   const struct projection *projection, float input_peak, struct error *err) {
    struct linear_part *part = linear->parts;
    linear->count = 1;
    part->roundings[INPUTS_DECLARED] = input_rounding(recipe, input_peak);
    part->matrix = (struct matrix){
        .role = part->matrix.role,
        .format = recipe->preset->format,
        .outputs = projection->outputs,
        .inputs = projection->inputs,
        .group = recipe->group,
        .scale_format = preset_has_global_scale(recipe->preset) ? FORMAT_FP8 : FORMAT_F32,
    };
    return b->ops->matrix_init(b, &part->matrix) || error_memory(err);
}

void stand_in_fill(struct linear *linear, struct backend *b, const struct recipe *recipe,
                   const struct encoding *job, int first) {
    struct matrix *matrix = &linear->parts->matrix;
    const float gain = 1 / scales_weight_global(recipe, job->projection);
    b->ops->matrix_fill(b, matrix, PLANE_CODES, first, job->count, matrix->format, job->codes);
    b->ops->matrix_fill(b, matrix, matrix->group ? PLANE_SCALES : PLANE_GAINS, first, job->count,
                        recipe_scale_format(recipe, job->member), job->scales);
    for (int i = 0; preset_has_global_scale(recipe->preset) && i < job->count; i++)
        b->ops->matrix_fill(b, matrix, PLANE_GAINS, first + i, 1, FORMAT_F32, &gain);
}
