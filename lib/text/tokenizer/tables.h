/* The model's `vocab` and `merges` are nearly all of a tokenizer.json. As a cJSON tree they would
 * take seven times the file's size and most of the loading time, so they are read from the text. */
#pragma once

#include "lib/base/json.h"

struct table {
    const char *document;
    const char *at;  /* the bracket or comma before the next item; NULL if there is no table */
    const char *end; /* the closing bracket */
    size_t count;    /* of items */
};

struct tables {
    struct table vocab, merges;
};

/* Finds the tables in valid UTF-8 that outlives them. Returns the rest of the document, which the
 * caller frees. */
cJSON *tables_find(const struct buf *document, struct tables *tables, struct error *err);

/* Each reads the next of the `count` items, and replaces what its buffer held. */

/* "spelling": id. An id that is no small whole number comes out as -1. */
bool table_read_token(struct table *vocab, struct buf *spelling, int32_t *id, struct error *err);
/* "a b" or ["a", "b"], as the text "ab", whose right half begins at `*middle`. */
bool table_read_merge(struct table *merges, struct buf *joined, size_t *middle, struct error *err);
