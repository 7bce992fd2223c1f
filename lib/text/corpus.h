/* DATA, as windows of tokens: plain text, or JSON lines with `text`, `prompt` or `messages`. */
#pragma once

#include "lib/store/source.h"

/* One sequence, of at least two tokens. */
struct corpus_window {
    const int32_t *tokens;
    int count;
};

/* A zeroed corpus is safe to release. */
struct corpus {
    struct corpus_window *windows;
    size_t count;
    int32_t *tokens; /* of all windows, one after another */
    size_t token_count;
};

/* Reads `path` ("-" is stdin) with the tokenizer and chat template of `model`. Documents are cut
 * into windows of at most `window` tokens, and reading stops at `most_tokens`. No data is an error.
 */
bool corpus_read(struct corpus *corpus, const char *path, struct source *model, int window,
                 size_t most_tokens, struct error *err);
void corpus_release(struct corpus *corpus);
