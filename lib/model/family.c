#include "lib/model/family.h"

#include <stdio.h>

#include "lib/base/util.h"
#include "lib/model/families/families.h"

static const struct family *const families[] = {
    &family_gemma3, &family_gemma3_text, &family_llama, &family_mistral,
    &family_phi3,   &family_qwen2,       &family_qwen3, &family_smollm3,
};

const char *family_module_name(const struct family *family, enum module module) {
    return family->names[module] ? family->names[module] : family_llama.names[module];
}

void family_module_path(const struct family *family, struct layout layout, int layer,
                        enum module module, char path[MODULE_PATH_SIZE]) {
    const char *prefix = module == MODULE_HEAD ? layout.head : layout.trunk;
    const char *own = family_module_name(family, module);
    if (layer < 0)
        snprintf(path, MODULE_PATH_SIZE, "%s%s", prefix, own);
    else
        snprintf(path, MODULE_PATH_SIZE, "%slayers.%d.%s", prefix, layer, own);
}

static const struct family *find_family(const cJSON *config, struct error *err) {
    const char *type = cJSON_GetStringValue(json_get(config, "model_type"));
    if (!type) {
        error_fail(err, "'model_type' is missing");
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (str_equal(families[i]->model_type, type))
            return families[i];
    struct buf known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buf_printf(&known, "%s%s", i ? ", " : "", families[i]->model_type);
    error_fail(err, "unknown model_type '%.100s'; met runs %s", type, buf_str(&known));
    buf_release(&known);
    return NULL;
}

bool family_describe(const cJSON *config, struct description *description, struct error *err) {
    const struct family *family = find_family(config, err);
    if (!family)
        return false;
    const cJSON *text = family->nested ? json_get(config, family->nested) : config;
    if (!cJSON_IsObject(text))
        return error_fail(err, "'%s' is missing", family->nested);
    cJSON *defaults = json_parse(family->defaults, strlen(family->defaults), SIZE_MAX, err);
    if (!defaults)
        return false;
    err->kind = ERROR_NONE;
    description->family = family;
    family->describe(&(struct config){text, defaults, err}, description);
    description->tied_head =
        config_bool(&(struct config){config, defaults, err}, "tie_word_embeddings", false);
    cJSON_Delete(defaults);
    return !err->kind;
}
