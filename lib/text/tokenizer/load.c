/* Finds a model's tokenizer.json. */
#include <malloc.h>

#include "lib/text/tokenizer.h"

enum { MAX_FILE_BYTES = 128 << 20 };

struct tokenizer *tokenizer_load(struct source *source, struct error *err) {
    cJSON *json;
    if (!source_read_json(source, "tokenizer.json", MAX_FILE_BYTES, &json, err))
        return NULL;
    if (!json) {
        error_fail(err, "'%s' has no tokenizer.json; transformers' save_pretrained writes one",
                   source_name(source));
        return NULL;
    }
    struct tokenizer *tokenizer = tokenizer_from_json(json, err);
    if (!tokenizer)
        error_prefix(err, "%s/tokenizer.json", source_name(source));
    cJSON_Delete(json);
#ifdef __GLIBC__
    malloc_trim(0); /* the tree took ten times the tokenizer's memory, in blocks that glibc keeps */
#endif
    return tokenizer;
}
