#include "lib/text/corpus_cutter.h"

#include "lib/base/util.h"

static size_t shortest_window(const struct cutter *cutter) {
    return MAX(cutter->prefix->count + 1, 2);
}

size_t cutter_room(const struct cutter *cutter) {
    /* Without a limit of the user's, one window too many shows that there is too much. */
    size_t most = cutter->limits.tokens ? cutter->limits.tokens
                                        : CORPUS_MOST_TOKENS + shortest_window(cutter);
    size_t room = most - cutter->corpus->token_count;
    return room < shortest_window(cutter) ? 0 : room;
}

static bool add_tokens(struct cutter *cutter, const int32_t *ids, size_t count, struct error *err) {
    struct corpus *corpus = cutter->corpus;
    if (!array_reserve(corpus->tokens, cutter->token_capacity, corpus->token_count + count))
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= cutter->limits.vocab)
            return error_fail(err,
                              "the tokenizer gives token %d, but the model has only %d; use the "
                              "model's own tokenizer.json",
                              ids[i], cutter->limits.vocab);
        corpus->tokens[corpus->token_count++] = ids[i];
    }
    return true;
}

static bool starts_with(const struct token_list *tokens, const struct token_list *prefix) {
    return prefix->count && tokens->count >= prefix->count &&
           memcmp(tokens->ids, prefix->ids, prefix->count * sizeof *prefix->ids) == 0;
}

bool cutter_add(struct cutter *cutter, const struct token_list *document, struct error *err) {
    struct corpus *corpus = cutter->corpus;
    const struct token_list *prefix = cutter->prefix;
    for (size_t at = starts_with(document, prefix) ? prefix->count : 0;;) {
        size_t room = MIN(cutter_room(cutter), (size_t)cutter->limits.window);
        size_t count = MIN(prefix->count + document->count - at, room);
        if (count < shortest_window(cutter))
            return true;
        if (!array_reserve(corpus->windows, cutter->window_capacity, corpus->count + 1))
            return error_memory(err);
        if (!add_tokens(cutter, prefix->ids, prefix->count, err) ||
            !add_tokens(cutter, document->ids + at, count - prefix->count, err))
            return false;
        corpus->windows[corpus->count++] = (struct corpus_window){.count = (int)count};
        at += count - prefix->count;
    }
}

bool cutter_finish(struct cutter *cutter, struct error *err) {
    struct corpus *corpus = cutter->corpus;
    if (!corpus->count)
        return error_fail(err, "it holds no text; a document needs at least two tokens");
    if (!cutter->limits.tokens && corpus->token_count > CORPUS_MOST_TOKENS)
        return error_fail(err,
                          "it holds more than the limit of %d tokens; take fewer with --tokens",
                          CORPUS_MOST_TOKENS);
    const int32_t *tokens = corpus->tokens;
    for (size_t i = 0; i < corpus->count; tokens += corpus->windows[i++].count)
        corpus->windows[i].tokens = tokens;
    return true;
}
