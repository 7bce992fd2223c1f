/* Cuts the tokens of documents into a corpus's windows. */
#pragma once

#include "lib/text/corpus.h"
#include "lib/text/tokenizer.h"

/* Set the first three fields, and zero the rest. */
struct cutter {
    struct corpus *corpus;
    struct corpus_limits limits;
    const struct token_list *prefix; /* of every window */
    size_t window_capacity, token_capacity;
};

/* How many more tokens are worth reading. 0 when the corpus is full. */
size_t cutter_room(const struct cutter *cutter);
/* A prefix that the document starts with is not repeated. What does not fit is left out. */
bool cutter_add(struct cutter *cutter, const struct token_list *document, struct error *err);
/* Points the windows at their tokens, which move no more. */
bool cutter_finish(struct cutter *cutter, struct error *err);
