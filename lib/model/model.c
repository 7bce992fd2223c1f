#include "lib/model/model.h"

#include <stdlib.h>

#include "lib/base/util.h"

static void bind_norms(struct binding *binding, struct block_norms *norms, int layer,
                       enum module before, enum module after) {
    const struct description *d = binding->description;
    bind_norm(binding, &norms->before, layer, before, d->hidden);
    if (d->layers[layer].residual == RESIDUAL_NORM_ADD)
        bind_norm(binding, &norms->after, layer, after, d->hidden);
}

static void bind_table(struct binding *binding, struct linear *table, enum module module) {
    const struct description *d = binding->description;
    bind_linear(binding, table, NO_LAYER,
                &(struct linear_spec){"head", d->hidden, .parts = {{module, d->vocab}}});
}

static void bind_weights(struct model *model) {
    const struct description *d = &model->description;
    struct binding *binding = &model->binding;
    binding->description = d;
    bind_table(binding, &model->embedding, MODULE_EMBEDDING);
    for (int i = 0; i < d->layer_count; i++) {
        struct layer *layer = &model->layers[i];
        bind_norms(binding, &layer->mixer_norms, i, MODULE_MIXER_NORM, MODULE_MIXER_POST_NORM);
        attention_bind(binding, &layer->attention, i);
        bind_norms(binding, &layer->ffn_norms, i, MODULE_FFN_NORM, MODULE_FFN_POST_NORM);
        ffn_bind(binding, &layer->ffn, i);
    }
    bind_norm(binding, &model->final_norm, NO_LAYER, MODULE_FINAL_NORM, d->hidden);
    if (!d->tied_head)
        bind_table(binding, &model->head, MODULE_HEAD);
}

static bool describe(struct model *model, const cJSON *config, struct settings *settings,
                     struct error *err) {
    struct description *d = &model->description;
    if (!family_describe(config, d, err))
        return error_prefix(err, "config.json");
    struct rope *rope = description_uses_rope(d, ROPE_GLOBAL) ? &d->ropes[ROPE_GLOBAL] : NULL;
    if (!rope_override(rope, &d->context, settings, err))
        return false;
    model->layers = calloc(d->layer_count, sizeof *model->layers);
    return model->layers || error_memory(err);
}

struct model *model_new(const cJSON *config, struct settings *settings, struct error *err) {
    struct model *model = calloc(1, sizeof *model);
    if (model ? !describe(model, config, settings, err) : !error_memory(err)) {
        model_free(model);
        return NULL;
    }
    bind_weights(model);
    return model;
}

void model_free(struct model *model) {
    if (!model)
        return;
    binding_release(&model->binding);
    free(model->layers);
    free(model);
}

struct model_costs model_costs(const struct model *model) {
    const struct matrix *head = model_head(model);
    struct model_costs costs = {0};
    for (size_t i = 0; i < model->binding.count; i++) {
        const struct bond *bond = &model->binding.bonds[i];
        const struct matrix *matrix = bond->matrix;
        if (!matrix || (matrix == &model->embedding.matrix && matrix != head))
            continue;
        double weights = (double)bond->count * matrix->inputs;
        costs.weight_bytes += weights * (double)formats[matrix->format].size;
        *(matrix == head ? &costs.head_weights : &costs.layer_weights) += weights;
    }
    return costs;
}

double model_values_seen(const struct model *model, int position) {
    const struct description *d = &model->description;
    double positions = 0;
    for (int i = 0; i < d->layer_count; i++) {
        int window = d->layers[i].attention.window;
        positions += window ? MIN(window, position + 1) : position + 1;
    }
    return 2 * positions * d->head_dim;
}
