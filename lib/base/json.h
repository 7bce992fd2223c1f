/* Strict JSON over cJSON, which alone accepts bad input and loses digits and NULs.
 *
 * In a tree, U+0000 is held as the bytes C0 80, so every string and key is a whole C string.
 * A number whose double does not tell its spelling (1.0, 1e3, 2^63) keeps it in `valuestring`. */
#pragma once

#include <cjson/cJSON.h>
#include <stdint.h>

#include "lib/base/buf.h"

enum { JSON_MAX_DEPTH = 256 };
#define JSON_PACKED_NUL "\xC0\x80"

/* Parses one document, after an optional BOM. Refuses invalid UTF-8, bad escapes and numbers,
 * repeated keys, trailing text, and more than `max_values` values (a node takes about 100 bytes).
 * The message gives the line or key; the caller adds the input's name. The error's field is the
 * outermost member in which the text goes wrong. Free with cJSON_Delete. */
cJSON *json_parse(const char *text, size_t length, size_t max_values, struct error *err);
/* The same, for a document that must be an object. */
cJSON *json_parse_object(const char *text, size_t length, size_t max_values, struct error *err);

/* A member by its exact name. NULL if it is absent or null, or if `object` is no object. */
const cJSON *json_get(const cJSON *object, const char *key);

/* Whether `node` is a number that was written without a fraction or exponent. */
bool json_is_integer(const cJSON *node);
/* The exact value of a whole number; false if `node` is none or does not fit. */
bool json_to_int(const cJSON *node, int64_t *value);
/* Whether any string or key of the tree holds U+0000. */
bool json_holds_nul(const cJSON *node);
/* Appends a tree's string or key to `out`, with its NULs restored. */
void json_unpack_string(const char *string, struct buf *out);

/* Typed members. One that is absent or null leaves `*value` as it is, so the caller presets the
 * default. One of the wrong type or out of range fails, naming the key. */
bool json_read_bool(const cJSON *object, const char *key, bool *value, struct error *err);
bool json_read_int(const cJSON *object, const char *key, int min, int max, int *value,
                   struct error *err);
bool json_read_number(const cJSON *object, const char *key, double *value, struct error *err);
bool json_read_string(const cJSON *object, const char *key, const char **value, struct error *err);

/* Nodes for what cJSON's own constructors get wrong: all 64 bits, and text with NULs. */
cJSON *json_new_int(int64_t value);
cJSON *json_new_text(const char *text, size_t length);
/* A node that prints as the JSON in `text`, which is released. It takes far less room than a tree.
 */
cJSON *json_new_raw(struct buf *text);
/* A file name need not be UTF-8: bytes that JSON cannot carry become '?'. */
cJSON *json_new_path(const char *path);
/* A node that shares the contents of `node`, which must outlive it. NULL when memory runs out. */
cJSON *json_borrow(const cJSON *node);

/* These take `item` over, and return false if it is NULL or memory runs out. The first appends
 * without a search; the second replaces a member of that name, in its place. */
bool json_add(cJSON *object, const char *key, cJSON *item);
bool json_replace(cJSON *object, const char *key, cJSON *item);
/* For a tree that is built in one go: on failure these free the parent too and make it NULL, and a
 * NULL parent is a failure. So the builder checks only its final result. */
void json_put(cJSON **object, const char *key, cJSON *item);
void json_push(cJSON **array, cJSON *item);

/* Appends `node` to `out` on one line, or indented, with numbers as they were spelled. A NULL node,
 * which is what cJSON's constructors give when memory runs out, marks `out` as failed. */
void json_print(const cJSON *node, bool indented, struct buf *out);
/* The same on one line, for a tree that has no other use. */
void json_print_and_free(cJSON *node, struct buf *out);
