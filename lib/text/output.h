/* Turns generated tokens into reasoning and answer, and watches the answer for stop strings. */
#pragma once

#include "lib/text/detokenizer.h"

struct output_rules {
    /* The rendered chat prompt, which may have opened a reasoning block. NULL for a raw
     * completion, whose text is all answer. It is read only by output_new. */
    const struct prompt_text *prompt;
    const char *const *stops; /* these outlive the parser; none is empty */
    size_t stop_count;
    int min_tokens; /* a stop string that is complete within this many tokens is plain text */
};

/* Text that can no longer change, as whole UTF-8. The parser appends; the reader may drain. */
struct output_text {
    struct buf reasoning, answer;
};

struct output;

struct output *output_new(const struct tokenizer *tokenizer, const struct output_rules *rules,
                          struct error *err);
void output_free(struct output *output);

/* Takes the next token. Special tokens give no text. Text that may begin a stop string or a marker
 * is held back. Returns true when a stop string is complete: it and all after it are dropped.
 * A caller that wants only that result passes NULL for `text`. */
bool output_add(struct output *output, int32_t token, struct output_text *text);
/* Releases what is held back, when generation ends without a stop string. */
void output_finish(struct output *output, struct output_text *text);
