/* Reads the `added_tokens` of a tokenizer.json, and decides which are control tokens. */
#include <stdlib.h>

#include "lib/text/tokenizer/added.h"

enum { MAX_ADDED = 1 << 17 };

static bool read_flags(const cJSON *json, unsigned *flags, struct error *err) {
    static const struct {
        const char *key;
        unsigned flags;
    } options[] = {
        {"special", TOKEN_SPECIAL | TOKEN_CONTROL},
        {"lstrip", TOKEN_LSTRIP},
        {"rstrip", TOKEN_RSTRIP},
        {"single_word", TOKEN_SINGLE_WORD},
        {"normalized", TOKEN_NORMALIZED},
    };
    *flags = TOKEN_ADDED;
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        bool set = false;
        if (!json_read_bool(json, options[i].key, &set, err))
            return false;
        *flags |= set ? options[i].flags : 0;
    }
    return true;
}

/* As in `tokenizers`, the id in the file plays no part: a token keeps the id that the vocabulary
 * has for it, or takes the next. A token that is listed twice keeps its later options. */
static bool enter_token(struct vocab *vocab, struct slice content, unsigned flags,
                        struct error *err) {
    const unsigned kept = TOKEN_KNOWN | TOKEN_IN_MODEL | TOKEN_SPECIAL | TOKEN_CONTROL;
    int32_t id = vocab_find(vocab, content);
    if (id < 0)
        return vocab_add(vocab, content, (int32_t)vocab->count, flags, err);
    vocab->entries[id].flags = (vocab->entries[id].flags & kept) | flags;
    return true;
}

static bool read_tokens(const cJSON *json, struct vocab *vocab, struct error *err) {
    if (!json)
        return true;
    if (!cJSON_IsArray(json) || cJSON_GetArraySize(json) > MAX_ADDED)
        return error_fail(err, "it must be an array of at most %d tokens", MAX_ADDED);
    struct buf content = {0};
    bool ok = true;
    for (const cJSON *token = json->child; ok && token; token = token->next) {
        unsigned flags;
        buf_set_length(&content, 0);
        ok = steps_read_text(token, "content", &content, err) && read_flags(token, &flags, err) &&
             (!content.length || enter_token(vocab, slice_of_buf(&content), flags, err));
    }
    buf_release(&content);
    return ok;
}

static bool add_to_set(struct added_set *set, int32_t id, struct slice content, struct slice text,
                       struct error *err) {
    if (!text.length || text.length > VOCAB_MAX_TOKEN_BYTES)
        return error_fail(err, "'%.*s' must have 1 to %d bytes once normalized",
                          (int)MIN(content.length, 100), content.text, VOCAB_MAX_TOKEN_BYTES);
    char *copy =
        array_reserve(set->tokens, set->capacity, set->count + 1) ? malloc(text.length) : NULL;
    if (!copy)
        return error_memory(err);
    memcpy(copy, text.text, text.length);
    size_t lead = slice_ends_with(text, content) ? text.length - content.length : 0;
    set->tokens[set->count++] = (struct added_token){copy, text.length, lead, id};
    set->first_bytes[(uint8_t)text.text[0]] = true;
    return true;
}

static int compare_tokens(const void *left, const void *right) {
    const struct added_token *a = left, *b = right;
    int order = memcmp(a->text, b->text, MIN(a->length, b->length));
    if (order)
        return order;
    return a->length != b->length ? (int)a->length - (int)b->length : a->id - b->id;
}

static void sort_set(struct added_set *set) {
    if (set->count)
        qsort(set->tokens, set->count, sizeof *set->tokens, compare_tokens);
}

static bool build_sets(struct added_tokens *added, const struct vocab *vocab,
                       const struct normalizer *normalizer, struct error *err) {
    struct normalizer_scratch scratch = {0};
    bool ok = true;
    for (int32_t id = 0; ok && (size_t)id < vocab->size; id++) {
        unsigned flags = vocab_flags(vocab, id);
        struct slice content = vocab_spelling(vocab, id), text = content;
        if (flags & TOKEN_NORMALIZED)
            ok = normalizer_apply(normalizer, &scratch, &text, err) &&
                 add_to_set(&added->normalized, id, content, text, err);
        else if (flags & TOKEN_ADDED)
            ok = add_to_set(&added->raw, id, content, text, err);
    }
    normalizer_scratch_release(&scratch);
    sort_set(&added->raw);
    sort_set(&added->normalized);
    return ok;
}

bool added_load(struct added_tokens *added, const cJSON *json, struct vocab *vocab,
                const struct normalizer *normalizer, struct error *err) {
    return (read_tokens(json, vocab, err) && build_sets(added, vocab, normalizer, err)) ||
           error_prefix(err, "added_tokens");
}

static void release_set(struct added_set *set) {
    for (size_t i = 0; i < set->count; i++)
        free(set->tokens[i].text);
    free(set->tokens);
    *set = (struct added_set){0};
}

void added_release(struct added_tokens *added) {
    release_set(&added->raw);
    release_set(&added->normalized);
}

static bool contains(struct slice text, struct slice part) {
    return memmem(text.text, text.length, part.text, part.length);
}

/* Templates also hold white space and words that are added tokens; a marker has a bracket or bar.
 */
static bool looks_like_marker(struct slice token) {
    static const char *const signs[] = {"<", "[", "|", "｜"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (contains(token, slice_of_str(signs[i])))
            return token.length > strlen(signs[i]) + 1;
    return false;
}

/* A template may name only one of <think> and </think>, and leave the other to the model. */
static bool names_other_end(struct slice template, struct slice marker) {
    char other[VOCAB_MAX_TOKEN_BYTES + 1] = {marker.text[0], '/'};
    bool closes = marker.text[1] == '/';
    struct slice name = slice_cut(marker, closes ? 2 : 1, marker.length);
    char *end = mempcpy(other + (closes ? 1 : 2), name.text, name.length);
    return contains(template, (struct slice){.text = other, .length = (size_t)(end - other)});
}

void added_reserve_markers(struct vocab *vocab, const char *template_source) {
    struct slice template = slice_of_str(template_source);
    for (int32_t id = 0; (size_t)id < vocab->size; id++) {
        if ((vocab_flags(vocab, id) & (TOKEN_ADDED | TOKEN_CONTROL)) != TOKEN_ADDED)
            continue;
        struct slice token = vocab_spelling(vocab, id);
        if (looks_like_marker(token) &&
            (contains(template, token) || names_other_end(template, token)))
            vocab->entries[id].flags |= TOKEN_CONTROL;
    }
}
