/* The `decoder` of a tokenizer.json: the bytes that one token's spelling stands for. */
#pragma once

#include "lib/text/tokenizer/vocab.h"

enum { DECODER_MAX_BYTES = VOCAB_MAX_TOKEN_BYTES + 1 };

/* Only steps that can run a token at a time are taken, and only in the order of these fields. */
struct decoder {
    bool joins_with_spaces;      /* the file has no decoder */
    struct buf pattern, content; /* Replace or Metaspace; `content` is no longer than `pattern` */
    bool drops_in_first;         /* Metaspace: the first token loses `pattern` altogether */
    enum { DECODE_TEXT, DECODE_BYTE_LEVEL, DECODE_BYTE_FALLBACK } bytes;
    bool strips_space; /* one, from the start of the text */
};

/* A zeroed or partly loaded decoder is safe to release. */
bool decoder_load(struct decoder *decoder, const cJSON *root, struct error *err);
void decoder_release(struct decoder *decoder);

/* Writes the token's bytes and returns their number. `*at_start` is true for a text's first token,
 * and is cleared once later tokens need no special care. */
size_t decoder_apply(const struct decoder *decoder, struct slice spelling, bool *at_start,
                     char out[DECODER_MAX_BYTES]);
