#include "lib/text/tokenizer/postprocessor.h"

#include <stdlib.h>

#include "lib/text/tokenizer/steps.h"

enum { MAX_IDS = 256 }; /* on either side */

struct reader {
    struct postprocessor *postprocessor;
    const struct vocab *vocab;
    int texts; /* how many places for the text were seen */
};

static bool read_special_token(struct reader *r, const cJSON *template, const char *name,
                               struct error *err) {
    struct token_list *side = r->texts ? &r->postprocessor->after : &r->postprocessor->before;
    const cJSON *ids = json_get(json_get(json_get(template, "special_tokens"), name), "ids"), *node;
    if (!cJSON_IsArray(ids))
        return error_fail(err, "'special_tokens' gives no ids for '%.100s'", name);
    cJSON_ArrayForEach(node, ids) {
        int64_t id;
        if (!json_to_int(node, &id) || id != (int32_t)id || !vocab_flags(r->vocab, (int32_t)id))
            return error_fail(err, "an id of '%.100s' is not in the vocabulary", name);
        if (side->count == MAX_IDS)
            return error_fail(err, "more than the limit of %d ids", MAX_IDS);
        if (!token_list_add(side, &(int32_t){(int32_t)id}, 1, err))
            return false;
    }
    return true;
}

static bool read_template(void *reader, const cJSON *json, struct error *err) {
    struct reader *r = reader;
    const cJSON *single = json_get(json, "single"), *item;
    if (r->texts)
        return error_fail(err, "a second template is not supported");
    if (cJSON_GetArraySize(single) > MAX_IDS)
        return error_fail(err, "'single' has more than the limit of %d items", MAX_IDS);
    cJSON_ArrayForEach(item, single) {
        const char *token = cJSON_GetStringValue(json_get(json_get(item, "SpecialToken"), "id"));
        const char *text = cJSON_GetStringValue(json_get(json_get(item, "Sequence"), "id"));
        if (text && str_equal(text, "A"))
            r->texts++;
        else if (!token)
            return error_fail(err, "'single' may hold only special tokens and the sequence A");
        else if (!read_special_token(r, json, token, err))
            return false;
    }
    return r->texts == 1 || error_fail(err, "'single' must hold the sequence A once");
}

bool postprocessor_load(struct postprocessor *postprocessor, const cJSON *root,
                        const struct vocab *vocab, struct error *err) {
    /* ByteLevel only moves offsets, which met does not report. */
    static const struct step_type types[] = {{"TemplateProcessing", read_template},
                                             {"ByteLevel", NULL}};
    static const struct stage_format format = {"post_processor", "processors", types,
                                               COUNT_OF(types)};
    return steps_read(root, &format, &(struct reader){postprocessor, vocab, 0}, err);
}

void postprocessor_release(struct postprocessor *postprocessor) {
    free(postprocessor->before.ids);
    free(postprocessor->after.ids);
    *postprocessor = (struct postprocessor){0};
}
