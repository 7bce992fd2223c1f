/* Reads the `model` of a tokenizer.json. */
#include <stdio.h>
#include <stdlib.h>

#include "lib/text/tokenizer/bpe.h"

static bool check_supported(const cJSON *json, struct error *err) {
    const char *type = "BPE"; /* old files give none */
    double dropout = 0;
    if (!json_read_string(json, "type", &type, err) ||
        !json_read_number(json, "dropout", &dropout, err))
        return false;
    if (!str_equal(type, "BPE"))
        return error_fail(err, "the type '%.100s' is not supported; only BPE is", type);
    if (dropout != 0)
        return error_fail(err, "'dropout' is not supported");

    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        const char *affix = "";
        if (!json_read_string(json, affixes[i], &affix, err))
            return false;
        if (*affix)
            return error_fail(err, "'%s' is not supported", affixes[i]);
    }
    return true;
}

static bool read_fallbacks(struct bpe *bpe, const cJSON *json, struct error *err) {
    const char *unknown = NULL;
    bool byte_fallback = false;
    if (!json_read_string(json, "unk_token", &unknown, err) ||
        !json_read_bool(json, "fuse_unk", &bpe->fuse_unknown, err) ||
        !json_read_bool(json, "byte_fallback", &byte_fallback, err))
        return false;
    for (unsigned byte = 0; byte < COUNT_OF(bpe->byte_ids); byte++) {
        char spelling[sizeof "<0x00>"];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->byte_ids[byte] = byte_fallback ? vocab_find(&bpe->vocab, slice_of_str(spelling)) : -1;
    }
    bpe->unknown_id = unknown ? vocab_find(&bpe->vocab, slice_of_str(unknown)) : -1;
    bpe->unknown_is_missing = unknown && bpe->unknown_id < 0;
    return true;
}

static bool index_characters(struct bpe *bpe, struct error *err) {
    bpe->char_ids = calloc(BPE_TABLED_CHARS, sizeof *bpe->char_ids);
    if (!bpe->char_ids)
        return error_memory(err);
    for (int32_t id = 0; (size_t)id < bpe->vocab.size; id++) {
        struct slice spelling = vocab_spelling(&bpe->vocab, id);
        if (!spelling.length)
            continue;
        struct character c = slice_char_at(spelling, 0);
        if (c.size == spelling.length && c.code < BPE_TABLED_CHARS)
            bpe->char_ids[c.code] = id + 1;
    }
    return true;
}

bool bpe_load(struct bpe *bpe, const cJSON *json, const struct tables *tables, size_t spare,
              struct error *err) {
    bool ok = check_supported(json, err) &&
              json_read_bool(json, "ignore_merges", &bpe->ignore_merges, err) &&
              vocab_load(&bpe->vocab, tables->vocab, spare, err) &&
              merges_load(&bpe->merges, tables->merges, &bpe->vocab, err) &&
              read_fallbacks(bpe, json, err) && index_characters(bpe, err);
    return ok || error_prefix(err, "model");
}

void bpe_release(struct bpe *bpe) {
    vocab_release(&bpe->vocab);
    merges_release(&bpe->merges);
    free(bpe->char_ids);
    *bpe = (struct bpe){0};
}
