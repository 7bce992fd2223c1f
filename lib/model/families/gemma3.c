/* Gemma 3: norms before and after each block, and windowed layers with their own rotary table. */
#include <math.h>

#include "lib/model/families/families.h"

static void describe(const struct config *config, struct description *d) {
    struct layer_spec layer = describe_sizes(config, d, "hidden_activation");
    config_refuse(config, "use_bidirectional_attention");
    d->norm_offset = 1;
    d->embedding_scale = (float)sqrt(d->hidden);
    layer.residual = RESIDUAL_NORM_ADD;
    layer.attention.scale =
        (float)(1 / sqrt(config_positive(config, "query_pre_attn_scalar", 256)));
    layer.attention.qkv_bias = config_bool(config, "attention_bias", false);
    layer.attention.out_bias = layer.attention.qkv_bias;
    layer.attention.qk_norm = true;

    /* `rope_parameters` has a block per layer type. The older `rope_scaling` is for full layers. */
    const cJSON *by_type = config_get(config, "rope_parameters");
    struct rope_source global = standard_rope(config, d), local = global;
    global.block = config_get(config, "rope_scaling");
    global.under = json_get(by_type, "full_attention");
    if (!global.block)
        global.block = global.under;
    local.block = json_get(by_type, "sliding_attention");
    local.theta_key = "rope_local_base_freq";
    if (cJSON_GetArraySize(by_type) > !!global.under + !!local.block)
        config_fail(config, "'rope_parameters' must hold full_attention and sliding_attention");
    describe_layers(config, d, layer, global);
    rope_read(&d->ropes[ROPE_LOCAL], config, &local);

    int window = config_count(config, "sliding_window", INT32_MAX, CONFIG_REQUIRED);
    int pattern = config_count(config, "sliding_window_pattern", INT32_MAX, 6);
    for (int i = 0; i < d->layer_count; i++)
        d->layers[i].attention.window = (i + 1) % pattern ? window : 0;
    apply_layer_types(config, d, window);
    for (int i = 0; i < d->layer_count; i++)
        d->layers[i].attention.rope = d->layers[i].attention.window ? ROPE_LOCAL : ROPE_GLOBAL;
}

static const char defaults[] = JSON_TEXT({
    "vocab_size" : 262208,
    "hidden_size" : 2304,
    "intermediate_size" : 9216,
    "num_hidden_layers" : 26,
    "num_attention_heads" : 8,
    "num_key_value_heads" : 4,
    "head_dim" : 256,
    "hidden_activation" : "gelu_pytorch_tanh",
    "max_position_embeddings" : 131072,
    "tie_word_embeddings" : true,
    "sliding_window" : 4096,
    "rope_theta" : 1e6,
    "rope_local_base_freq" : 1e4
});

#define GEMMA_NAMES                                            \
    {                                                          \
        [MODULE_MIXER_POST_NORM] = "post_attention_layernorm", \
        [MODULE_FFN_NORM] = "pre_feedforward_layernorm",       \
        [MODULE_FFN_POST_NORM] = "post_feedforward_layernorm", \
    }

const struct family family_gemma3_text = {
    .model_type = "gemma3_text",
    .defaults = defaults,
    .describe = describe,
    .names = GEMMA_NAMES,
};

/* The multimodal checkpoints, for text. */
const struct family family_gemma3 = {
    .model_type = "gemma3",
    .nested = "text_config",
    .defaults = defaults,
    .describe = describe,
    .layouts = {{"language_model.model.", "language_model."}, {"model.language_model.", ""}},
    .names = GEMMA_NAMES,
    .unused = {"vision_tower.", "multi_modal_projector.", "model.vision_tower.",
               "model.multi_modal_projector."},
};
