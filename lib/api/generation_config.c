#include "lib/api/generation_config.h"

#include "lib/base/util.h"

enum { FILE_LIMIT = 1 << 20, MOST_END_TOKENS = 256 };

static const struct {
    const char *key;
    enum option_id option;
    bool needs_sampling;
} defaults[] = {
    {"temperature", OPT_TEMPERATURE, true},
    {"top_k", OPT_TOP_K, true},
    {"top_p", OPT_TOP_P, true},
    {"min_p", OPT_MIN_P, true},
    {"repetition_penalty", OPT_REPETITION_PENALTY, false},
    {"presence_penalty", OPT_PRESENCE_PENALTY, false},
    {"frequency_penalty", OPT_FREQUENCY_PENALTY, false},
    {"max_new_tokens", OPT_MAX_TOKENS, false},
    {"stop_strings", OPT_STOP, false},
};

/* Keys that change which token is picked, with the number at which they do nothing. */
static const struct {
    const char *key;
    double neutral;
} unimplemented[] = {
    {"num_beams", 1},
    {"typical_p", 1},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"penalty_alpha", 0},
    {"no_repeat_ngram_size", 0},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"guidance_scale", 1},
    {"top_h", 1},
    {"bad_words_ids", -1},
    {"force_words_ids", -1},
    {"suppress_tokens", -1},
    {"sequence_bias", -1},
    {"begin_suppress_tokens", -1},
    {"forced_bos_token_id", -1},
    {"forced_eos_token_id", -1},
    {"encoder_repetition_penalty", 1},
    {"num_return_sequences", 1},
    {"dola_layers", -1},
    {"exponential_decay_length_penalty", -1},
};

static bool check_implemented(const cJSON *json, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(unimplemented); i++) {
        const cJSON *value = json_get(json, unimplemented[i].key);
        bool neutral = !value || (cJSON_IsArray(value) && !value->child) ||
                       (cJSON_IsNumber(value) && value->valuedouble == unimplemented[i].neutral);
        if (!neutral)
            return error_fail(err, "'%s' is set, and met does not implement it; remove it",
                              unimplemented[i].key);
    }
    return true;
}

static bool apply_defaults(const cJSON *json, struct settings *settings, struct error *err) {
    bool samples = true;
    if (!json_read_bool(json, "do_sample", &samples, err))
        return false;
    if (samples && json_get(json, "do_sample") &&
        !settings_set_int(settings, OPT_TEMPERATURE, 1, FROM_CHECKPOINT, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        const cJSON *value = json_get(json, defaults[i].key);
        if (value && (samples || !defaults[i].needs_sampling) &&
            !settings_set_json(settings, defaults[i].option, value, FROM_CHECKPOINT, err)) {
            err->kind = ERROR_FAILED;
            return error_prefix(err, "'%s'", defaults[i].key);
        }
    }
    return true;
}

/* `ids` is one id, a list of them, or NULL. */
static bool add_end_tokens(const cJSON *ids, struct token_list *tokens, struct error *err) {
    bool list = cJSON_IsArray(ids);
    for (const cJSON *node = list ? ids->child : ids; node; node = list ? node->next : NULL) {
        int64_t id;
        if (!json_to_int(node, &id) || id < 0 || id > INT32_MAX || tokens->count == MOST_END_TOKENS)
            return error_fail(err, "'eos_token_id' must be a token id, or a list of up to %d",
                              MOST_END_TOKENS);
        if (!token_list_add(tokens, &(int32_t){(int32_t)id}, 1, err))
            return false;
    }
    return true;
}

bool generation_config_read(struct source *source, const cJSON *config, struct settings *settings,
                            struct token_list *end_tokens, struct error *err) {
    cJSON *json;
    if (!source_read_json(source, "generation_config.json", FILE_LIMIT, &json, err))
        return false;
    bool ok = check_implemented(json, err) && apply_defaults(json, settings, err) &&
              add_end_tokens(json_get(json, "eos_token_id"), end_tokens, err);
    cJSON_Delete(json);
    if (!ok)
        return error_prefix(err, "generation_config.json");
    if (!json_get(config, "eos_token_id"))
        config = json_get(config, "text_config");
    return end_tokens->count || add_end_tokens(json_get(config, "eos_token_id"), end_tokens, err) ||
           error_prefix(err, "config.json");
}
