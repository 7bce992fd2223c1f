#include "lib/store/hub_listing.h"

#include "lib/base/file.h"
#include "lib/base/util.h"
#include "lib/store/advice.h"
#include "lib/store/path.h"

enum { FORMAT_VERSION = 1, MAX_FILES = 200000, MAX_LISTING_BYTES = 128 << 20, VALUES_PER_FILE = 8 };

bool hub_is_hash(const char *text, size_t digits) {
    return text && strspn(text, "0123456789abcdef") == digits && !text[digits];
}

static const char *get_string(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(json_get(object, key));
}

static bool read_entry(const cJSON *entry, struct hub_file *file) {
    bool large = json_get(entry, "lfs_sha256");
    int64_t size;
    if (!json_to_int(json_get(entry, large ? "lfs_size" : "size"), &size) || size < 0)
        return false;
    *file = (struct hub_file){(uint64_t)size, get_string(entry, large ? "lfs_sha256" : "blob_id")};
    return hub_is_hash(file->hash, large ? SHA256_DIGITS : SHA1_DIGITS);
}

static bool is_valid(const cJSON *entry) {
    struct hub_file file;
    return path_is_plain(entry->string) && read_entry(entry, &file);
}

cJSON *hub_listing_new(void) {
    cJSON *listing = cJSON_CreateObject();
    if (cJSON_AddNumberToObject(listing, "format_version", FORMAT_VERSION) &&
        cJSON_AddObjectToObject(listing, "files"))
        return listing;
    cJSON_Delete(listing);
    return NULL;
}

/* False only when memory runs out: an absent value is left out. */
static bool copy_value(cJSON *entry, const char *key, const cJSON *value) {
    cJSON *copy = cJSON_Duplicate(value, false);
    if (!value || cJSON_AddItemToObject(entry, key, copy))
        return true;
    cJSON_Delete(copy);
    return false;
}

static bool add_file(cJSON *files, const cJSON *item, struct error *err) {
    const char *path = get_string(item, "path");
    const cJSON *lfs = json_get(item, "lfs");
    const char *lfs_hash = get_string(lfs, "oid");
    if (lfs_hash && *lfs_hash == '*') /* the hub masks hashes from those who may not download */
        return error_fail(err, GATED);
    cJSON *entry = cJSON_AddObjectToObject(files, path ? path : "");
    if (!entry || !copy_value(entry, "size", json_get(item, "size")) ||
        !copy_value(entry, "blob_id", json_get(item, "oid")) ||
        !copy_value(entry, "lfs_sha256", json_get(lfs, "oid")) ||
        !copy_value(entry, "lfs_size", json_get(lfs, "size")) ||
        !copy_value(entry, "xet_hash", json_get(item, "xetHash")))
        return error_memory(err);
    return is_valid(entry) ||
           error_fail(err, "the hub lists '%.200s' with an invalid path, size or hash",
                      entry->string);
}

bool hub_listing_add_page(cJSON *listing, const cJSON *page, struct error *err) {
    cJSON *files = cJSON_GetObjectItemCaseSensitive(listing, "files");
    if (!cJSON_IsArray(page))
        return error_fail(err, "the hub's list of files is not a list");
    for (const cJSON *item = page->child; item; item = item->next) {
        const char *type = get_string(item, "type");
        if (type && str_equal(type, "file") && !add_file(files, item, err))
            return false;
    }
    return cJSON_GetArraySize(files) <= MAX_FILES ||
           error_fail(err, "more than the limit of %d files", MAX_FILES);
}

cJSON *hub_listing_load(const char *path) {
    struct buf text = {0};
    struct error ignored;
    cJSON *listing = NULL;
    if (file_read(path, MAX_LISTING_BYTES, &text, &ignored))
        listing = json_parse(text.data, text.length, (size_t)MAX_FILES * VALUES_PER_FILE, &ignored);
    buf_release(&text);
    const cJSON *files = json_get(listing, "files");
    bool ok = cJSON_GetNumberValue(json_get(listing, "format_version")) == FORMAT_VERSION &&
              cJSON_IsObject(files);
    for (const cJSON *entry = ok ? files->child : NULL; ok && entry; entry = entry->next)
        ok = is_valid(entry);
    if (ok)
        return listing;
    cJSON_Delete(listing);
    return NULL;
}

bool hub_listing_save(const cJSON *listing, const char *path, struct error *err) {
    struct buf text = {0};
    json_print(listing, true, &text);
    bool ok = buf_check(&text, err) && path_replace(path, text.data, text.length, err);
    buf_release(&text);
    return ok;
}

bool hub_listing_find(const cJSON *listing, const char *path, struct hub_file *file) {
    return read_entry(json_get(json_get(listing, "files"), path), file);
}
