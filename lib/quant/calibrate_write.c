/* A checkpoint with KV cache scales, as compressed-tensors lays them out. */
#include <stdio.h>

#include "lib/base/util.h"
#include "lib/quant/calibrate.h"
#include "lib/store/writer.h"

#define METHOD "compressed-tensors"

/* vLLM wants every one of these spelled out. */
static const char scheme[] = "{\"num_bits\": 8, \"type\": \"float\", \"strategy\": \"tensor\","
                             " \"symmetric\": true, \"dynamic\": false}";
static const char cache_only[] = "{\"quant_method\": \"" METHOD "\", \"format\": \"dense\","
                                 " \"quantization_status\": \"frozen\", \"config_groups\": {},"
                                 " \"ignore\": []}";

cJSON *calibration_new_config(const cJSON *config, const struct model *model, struct error *err) {
    const char *key =
        json_get(config, "compression_config") && !json_get(config, "quantization_config")
            ? "compression_config"
            : "quantization_config";
    const cJSON *old = json_get(config, key);
    const char *method = cJSON_GetStringValue(json_get(old, "quant_method"));
    if ((old || model->quantized) && !(method && str_equal(method, METHOD))) {
        error_usage(err,
                    "-o can add scales only to a plain or " METHOD " checkpoint, and this one is "
                    "%.50s; leave out -o, and give the JSON to --kv-scales",
                    method ? method : "of another format");
        return NULL;
    }
    cJSON *copy = cJSON_Duplicate(config, true);
    cJSON *block = old ? cJSON_Duplicate(old, true) : cJSON_Parse(cache_only);
    if (json_replace(copy, key, block) &&
        json_replace(block, "kv_cache_scheme", cJSON_Parse(scheme)))
        return copy;
    cJSON_Delete(copy);
    error_memory(err);
    return NULL;
}

static bool is_old_scale(const struct tensor *tensor) {
    static const char *const endings[] = {".k_scale", ".v_scale", ".kv_scale", ".k_zero_point",
                                          ".v_zero_point"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (str_ends_with(tensor->name, endings[i]))
            return true;
    return false;
}

typedef char scale_name[sizeof((struct bond *)0)->name];

/* The scales belong to the attention module, which is the parent of its output projection. */
static void name_scales(const struct binding *binding, scale_name *names) {
    for (const struct bond *bond = binding->bonds; bond < binding->bonds + binding->count; bond++)
        for (int side = 0; bond->module == MODULE_OUT && side < KV_SIDES; side++)
            snprintf(names[bond->layer * KV_SIDES + side], sizeof *names, "%.*s.%s",
                     (int)(strrchr(bond->path, '.') - bond->path), bond->path, kv_scale_keys[side]);
}

/* The scales go first: eight bytes a layer leave the other tensors as aligned as they were. */
static bool write_all(const struct calibration *c, struct sink *sink, struct tensor *list,
                      scale_name *names, struct error *err) {
    const struct tensor_set *old = c->runner->tensors;
    size_t scales = (size_t)c->runner->model->description.layer_count * KV_SIDES, count = 0;
    name_scales(&c->runner->model->binding, names);
    for (; count < scales; count++)
        list[count] = (struct tensor){names[count], "F32", 1, {1}, .bytes = sizeof(float)};
    for (size_t i = 0; i < tensors_count(old); i++)
        if (!is_old_scale(&tensors_all(old)[i]))
            list[count++] = tensors_all(old)[i];
    struct writer *writer = writer_new(sink, list, count, err);
    bool ok = writer;
    for (size_t i = 0; ok && i < count; i++)
        ok = i < scales ? writer_put(writer, &c->layers[i / KV_SIDES].scales[i % KV_SIDES],
                                     sizeof(float), err)
                        : writer_copy(writer, old, &list[i], err);
    ok = ok && writer_finish(writer, err);
    writer_free(writer);
    return ok;
}

bool calibration_write_tensors(const struct calibration *c, struct sink *sink, struct error *err) {
    size_t scales = (size_t)c->runner->model->description.layer_count * KV_SIDES;
    struct tensor *list = calloc(scales + tensors_count(c->runner->tensors), sizeof *list);
    scale_name *names = calloc(scales, sizeof *names);
    bool ok = list && names ? write_all(c, sink, list, names, err) : error_memory(err);
    free(list);
    free(names);
    return ok;
}
