/* SmolLM3: Llama, with some layers that have no positions. */
#include "lib/model/families/families.h"

static void describe(const struct config *config, struct description *d) {
    struct layer_spec layer = describe_sizes(config, d, "hidden_act");
    layer.attention.qkv_bias = config_bool(config, "attention_bias", false);
    layer.attention.out_bias = layer.attention.qkv_bias;
    layer.ffn.bias = config_bool(config, "mlp_bias", false);
    describe_layers(config, d, layer, standard_rope(config, d));

    /* Despite its name, this list has a 1 for each layer that does rotate. */
    const cJSON *rotating = config_array(config, "no_rope_layers", d->layer_count);
    int interval = config_count(config, "no_rope_layer_interval", INT32_MAX, 4);
    int window = config_bool(config, "use_sliding_window", false) ? read_window(config) : 0;
    for (int i = 0; i < d->layer_count; i++) {
        int64_t rotates = (i + 1) % interval;
        if (rotating && !json_to_int(cJSON_GetArrayItem(rotating, i), &rotates))
            config_fail(config, "'no_rope_layers' must hold ones and zeros");
        d->layers[i].attention.rope = rotates ? ROPE_GLOBAL : ROPE_NONE;
        d->layers[i].attention.window = rotates ? 0 : window;
    }
    apply_layer_types(config, d, window);
}

const struct family family_smollm3 = {
    .model_type = "smollm3",
    .defaults = JSON_TEXT({
        "vocab_size" : 128256,
        "hidden_size" : 2048,
        "intermediate_size" : 11008,
        "num_hidden_layers" : 36,
        "num_attention_heads" : 16,
        "num_key_value_heads" : 4,
        "max_position_embeddings" : 32768,
        "tie_word_embeddings" : true,
        "rope_theta" : 2e6
    }),
    .describe = describe,
};
