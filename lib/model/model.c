#include "lib/model/model.h"

#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/base/util.h"

static void bind_norms(struct binding *binding, struct block_norms *norms, int layer,
                       enum module before, enum module after) {
    const struct description *d = binding->description;
    bind_norm(binding, &norms->before, layer, before, d->hidden);
    if (d->layers[layer].residual == RESIDUAL_NORM_ADD)
        bind_norm(binding, &norms->after, layer, after, d->hidden);
}

static void bind_table(struct binding *binding, struct linear *table, int layer,
                       enum module module) {
    const struct description *d = binding->description;
    bind_linear(
        binding, table, layer,
        &(struct linear_spec){"head", BLOCK_HEAD, d->hidden, .parts = {{module, d->vocab}}});
}

static void bind_weights(struct model *model) {
    const struct description *d = &model->description;
    struct binding *binding = &model->binding;
    bind_table(binding, &model->embedding, EMBEDDING_LAYER, MODULE_EMBEDDING);
    for (int i = 0; i < d->layer_count; i++) {
        struct layer *layer = &model->layers[i];
        bind_norms(binding, &layer->mixer_norms, i, MODULE_MIXER_NORM, MODULE_MIXER_POST_NORM);
        attention_bind(binding, &layer->attention, i);
        bind_norms(binding, &layer->ffn_norms, i, MODULE_FFN_NORM, MODULE_FFN_POST_NORM);
        ffn_bind(binding, &layer->ffn, i);
    }
    bind_norm(binding, &model->final_norm, HEAD_LAYER, MODULE_FINAL_NORM, d->hidden);
    if (!d->tied_head)
        bind_table(binding, &model->head, HEAD_LAYER, MODULE_HEAD);
}

static bool describe(struct model *model, const cJSON *config, struct settings *settings,
                     struct error *err) {
    struct description *d = &model->description;
    if (!family_describe(config, d, err))
        return error_prefix(err, "config.json");
    struct rope *rope = description_uses_rope(d, ROPE_GLOBAL) ? &d->ropes[ROPE_GLOBAL] : NULL;
    if (!rope_override(rope, &d->context, settings, err) ||
        !precision_read(&model->precision, settings, err))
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
    return model;
}

bool model_read_source(struct model *model, struct source *source, struct error *err) {
    model->quantized = source_has(source, "hf_quant_config.json");
    return !model->quantized || error_fail(err, "hf_quant_config.json: met cannot run it");
}

/* A tied checkpoint may hold its head twice. If the two differ, it was trained untied, and
 * transformers then goes by the weights and not by the config. */
static bool check_tie(struct model *model, const struct tensor_set *tensors, struct error *err) {
    const struct tensor *head = binding_find(&model->binding, tensors, MODULE_HEAD);
    const struct tensor *embedding = binding_find(&model->binding, tensors, MODULE_EMBEDDING);
    bool *tied = &model->description.tied_head;
    if (!*tied || !head || !embedding)
        return true;
    if (!tensors_compare(tensors, head, embedding, tied, err))
        return false;
    if (!*tied)
        log_warning("config.json ties '%s' to the embedding, but they differ; using both",
                    head->name);
    return true;
}

bool model_bind(struct model *model, const struct tensor_set *tensors, struct error *err) {
    binding_init(&model->binding, &model->description, &model->precision, tensors);
    if (!check_tie(model, tensors, err))
        return false;
    bind_weights(model);
    return binding_check(&model->binding, tensors, err);
}

void model_free(struct model *model) {
    if (!model)
        return;
    binding_release(&model->binding);
    free(model->layers);
    free(model);
}

void model_print_precision(const struct model *model, struct buf *out) {
    buf_printf(out, "%s weights", formats[model_head(model)->products->matrix.format].name);
    precision_print(&model->precision, out);
}

static void add_linear(struct model_work *work, const struct linear *linear) {
    for (int i = 0; i < linear->count; i++) {
        const struct matrix *matrix = &linear->products[i].matrix;
        work->weight_bytes += (double)matrix_bytes(matrix);
        work->multiply_adds += (double)matrix->outputs * matrix->inputs;
    }
}

struct model_work model_work(const struct model *model, int position, bool output) {
    const struct description *d = &model->description;
    struct model_work work = {0};
    for (int i = 0; i < d->layer_count; i++) {
        const struct layer *layer = &model->layers[i];
        add_linear(&work, &layer->attention.qkv);
        if (!output && i == d->layer_count - 1)
            return work;
        int window = d->layers[i].attention.window;
        double per_head = 2.0 * d->head_dim * (window ? MIN(window, position + 1) : position + 1);
        work.cache_values += per_head * d->kv_heads;
        work.multiply_adds += per_head * d->heads;
        add_linear(&work, &layer->attention.out);
        add_linear(&work, &layer->ffn.gate_up);
        add_linear(&work, &layer->ffn.down);
    }
    add_linear(&work, model_head(model));
    return work;
}
