/* The `added_tokens` of a tokenizer.json, which are cut out of the text before BPE sees it. */
#pragma once

#include "lib/text/tokenizer/normalizer.h"
#include "lib/text/tokenizer/vocab.h"

struct added_token {
    char *text; /* what to look for */
    size_t length;
    size_t lead; /* bytes that the normalizer put before it, which anyone may have written */
    int32_t id;
};

struct added_set {
    struct added_token *tokens; /* sorted by text */
    size_t count, capacity;
    bool first_bytes[256];
};

struct added_tokens {
    struct added_set raw, normalized; /* looked for before and after the normalizer */
};

/* Adds the tokens and their flags to `vocab`. A zeroed or partly loaded set is safe to release. */
bool added_load(struct added_tokens *added, const cJSON *json, struct vocab *vocab,
                const struct normalizer *normalizer, struct error *err);
void added_release(struct added_tokens *added);

/* See tokenizer_reserve_markers. */
void added_reserve_markers(struct vocab *vocab, const char *template_source);

/* The text that a known token decodes from: its spelling, normalized if it is matched so. */
struct slice added_spelling(const struct added_tokens *added, const struct vocab *vocab,
                            int32_t id);

/* A search through one text. Set the first three fields and zero the rest. */
struct added_scan {
    const struct added_set *set;
    const struct vocab *vocab;
    struct slice text;
    size_t searched; /* the end of the last match */
    size_t done;     /* the same, with the white space that it strips */
};

/* Finds the next token, the leftmost and then the longest, and the text before it. At the end it
 * returns -1 and the rest of the text. A control token with a user's byte in it is no match. */
int32_t added_next(struct added_scan *scan, struct slice *before);
