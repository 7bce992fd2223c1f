/* The files of one commit, in the form that huggingface_hub caches as trees/COMMIT.json:
 * {"format_version": 1, "files": {PATH: {"size", "blob_id", "lfs_sha256", ...}}}
 * Paths and hashes become names on disk, so every entry is checked on its way in. */
#pragma once

#include "lib/base/json.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

struct hub_file {
    uint64_t size;
    const char *hash; /* the SHA-256 of a large file, else git's SHA-1; it names the blob */
};

/* Whether `text` is exactly `digits` lower-case hexadecimal digits. NULL is not. */
bool hub_is_hash(const char *text, size_t digits);

/* An empty listing, or NULL when memory runs out. Free a listing with cJSON_Delete. */
cJSON *hub_listing_new(void);
/* Adds the files in one page of the hub's tree API. */
bool hub_listing_add_page(cJSON *listing, const cJSON *page, struct error *err);
/* NULL if the file is missing or not valid; the listing is then fetched again. */
cJSON *hub_listing_load(const char *path);
bool hub_listing_save(const cJSON *listing, const char *path, struct error *err);

/* False if there is no such file, or no listing. `file` borrows from the listing. */
bool hub_listing_find(const cJSON *listing, const char *path, struct hub_file *file);
