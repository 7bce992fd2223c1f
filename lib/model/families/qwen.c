/* Qwen2 and 2.5, with biased queries, keys and values; Qwen3, with normed queries and keys. */
#include "lib/model/families/families.h"

#define QWEN_DEFAULTS(...)                 \
    JSON_TEXT({                            \
        __VA_ARGS__ "vocab_size" : 151936, \
        "hidden_size" : 4096,              \
        "intermediate_size" : 22016,       \
        "num_hidden_layers" : 32,          \
        "num_attention_heads" : 32,        \
        "num_key_value_heads" : 32,        \
        "max_position_embeddings" : 32768, \
        "sliding_window" : 4096,           \
        "rope_theta" : 1e4                 \
    })

static void describe_qwen(const struct config *config, struct description *d,
                          struct layer_spec layer) {
    describe_layers(config, d, layer, standard_rope(config, d));
    int window = 0, first = 28;
    if (config_bool(config, "use_sliding_window", false)) {
        window = read_window(config);
        json_read_int(config->json, "max_window_layers", 0, INT32_MAX, &first, config->err);
    }
    describe_windows(config, d, window, first);
}

static void describe_qwen2(const struct config *config, struct description *d) {
    struct layer_spec layer = describe_sizes(config, d, "hidden_act");
    layer.attention.qkv_bias = true;
    describe_qwen(config, d, layer);
}

static void describe_qwen3(const struct config *config, struct description *d) {
    struct layer_spec layer = describe_sizes(config, d, "hidden_act");
    layer.attention.qkv_bias = config_bool(config, "attention_bias", false);
    layer.attention.out_bias = layer.attention.qkv_bias;
    layer.attention.qk_norm = true;
    describe_qwen(config, d, layer);
}

const struct family family_qwen2 = {
    .model_type = "qwen2",
    .defaults = QWEN_DEFAULTS(),
    .describe = describe_qwen2,
};

const struct family family_qwen3 = {
    .model_type = "qwen3",
    .defaults = QWEN_DEFAULTS("head_dim" : 128, ),
    .describe = describe_qwen3,
};
