#include "lib/base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/utf8.h"

const cJSON *json_get(const cJSON *object, const char *key) {
    if (!cJSON_IsObject(object))
        return NULL;
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsNull(member) ? NULL : member;
}

bool json_is_integer(const cJSON *node) {
    if (!cJSON_IsNumber(node))
        return false;
    if (node->valuestring)
        return !strpbrk(node->valuestring, ".eE");
    return isfinite(node->valuedouble) && node->valuedouble == trunc(node->valuedouble);
}

bool json_to_int(const cJSON *node, int64_t *value) {
    if (!cJSON_IsNumber(node))
        return false;
    if (node->valuestring && json_is_integer(node)) {
        errno = 0;
        *value = strtoll(node->valuestring, NULL, 10);
        return !errno;
    }
    if (!(fabs(node->valuedouble) <= 0x1p53) || node->valuedouble != trunc(node->valuedouble))
        return false;
    *value = (int64_t)node->valuedouble;
    return true;
}

bool json_holds_nul(const cJSON *node) {
    if ((node->string && strstr(node->string, JSON_PACKED_NUL)) ||
        (cJSON_IsString(node) && strstr(node->valuestring, JSON_PACKED_NUL)))
        return true;
    for (const cJSON *child = node->child; child; child = child->next)
        if (json_holds_nul(child))
            return true;
    return false;
}

/* Appends `string` with `nul` in place of each packed NUL. */
static void add_unpacked(struct buf *out, const char *string, const char *nul, size_t nul_length) {
    for (const char *found; (found = strstr(string, JSON_PACKED_NUL)); string = found + 2) {
        buf_add(out, string, (size_t)(found - string));
        buf_add(out, nul, nul_length);
    }
    buf_add_str(out, string);
}

void json_unpack_string(const char *string, struct buf *out) {
    add_unpacked(out, string, "", 1);
}

bool json_read_bool(const cJSON *object, const char *key, bool *value, struct error *err) {
    const cJSON *member = json_get(object, key);
    if (!member)
        return true;
    if (!cJSON_IsBool(member))
        return error_refuse(err, CAUSE_INVALID, key, "'%s' must be true or false", key);
    *value = cJSON_IsTrue(member);
    return true;
}

bool json_read_int(const cJSON *object, const char *key, int min, int max, int *value,
                   struct error *err) {
    const cJSON *member = json_get(object, key);
    int64_t whole;
    if (!member)
        return true;
    if (!json_to_int(member, &whole) || whole < min || whole > max)
        return error_refuse(err, CAUSE_INVALID, key, "'%s' must be a whole number from %d to %d",
                            key, min, max);
    *value = (int)whole;
    return true;
}

bool json_read_number(const cJSON *object, const char *key, double *value, struct error *err) {
    const cJSON *member = json_get(object, key);
    if (!member)
        return true;
    if (!cJSON_IsNumber(member) || !isfinite(member->valuedouble))
        return error_refuse(err, CAUSE_INVALID, key, "'%s' must be a finite number", key);
    *value = member->valuedouble;
    return true;
}

bool json_read_string(const cJSON *object, const char *key, const char **value, struct error *err) {
    const cJSON *member = json_get(object, key);
    if (!member)
        return true;
    if (!cJSON_IsString(member))
        return error_refuse(err, CAUSE_INVALID, key, "'%s' must be a string", key);
    *value = member->valuestring;
    return true;
}

cJSON *json_new_int(int64_t value) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, value);
    cJSON *node = cJSON_CreateRaw(digits);
    if (node) { /* a number with its spelling, as the parser would give */
        node->type = cJSON_Number;
        cJSON_SetNumberHelper(node, (double)value);
    }
    return node;
}

cJSON *json_new_raw(struct buf *text) {
    cJSON *node = text->failed ? NULL : cJSON_CreateRaw(buf_str(text));
    buf_release(text);
    return node;
}

cJSON *json_new_text(const char *text, size_t length) {
    struct buf packed = {0};
    for (const char *nul; length && (nul = memchr(text, 0, length)); text = nul + 1) {
        buf_add(&packed, text, (size_t)(nul - text));
        buf_add_str(&packed, JSON_PACKED_NUL);
        length -= (size_t)(nul - text) + 1;
    }
    buf_add(&packed, text, length);
    cJSON *node = packed.failed ? NULL : cJSON_CreateString(buf_str(&packed));
    buf_release(&packed);
    return node;
}

/* cJSON prints a number from its double, and a raw node from its `valuestring`. */
static void use_spellings(cJSON *node) {
    if (cJSON_IsNumber(node) && node->valuestring)
        node->type ^= cJSON_Number | cJSON_Raw;
    for (cJSON *child = node->child; child; child = child->next)
        use_spellings(child);
}

cJSON *json_new_path(const char *path) {
    cJSON *node = cJSON_CreateString(path);
    if (node)
        utf8_make_printable(node->valuestring);
    return node;
}

static void abandon(cJSON **parent, cJSON *item) {
    cJSON_Delete(item);
    cJSON_Delete(*parent);
    *parent = NULL;
}

void json_put(cJSON **object, const char *key, cJSON *item) {
    if (!cJSON_AddItemToObject(*object, key, item))
        abandon(object, item);
}

void json_push(cJSON **array, cJSON *item) {
    if (!cJSON_AddItemToArray(*array, item))
        abandon(array, item);
}

void json_print(const cJSON *node, bool indented, struct buf *out) {
    cJSON *copy = cJSON_Duplicate(node, true);
    if (copy)
        use_spellings(copy);
    char *text = indented ? cJSON_Print(copy) : cJSON_PrintUnformatted(copy);
    cJSON_Delete(copy);
    if (text)
        add_unpacked(out, text, "\\u0000", 6);
    else
        out->failed = true;
    cJSON_free(text);
}

void json_print_and_free(cJSON *node, struct buf *out) {
    json_print(node, false, out);
    cJSON_Delete(node);
}

cJSON *json_borrow(const cJSON *node) {
    cJSON *borrowed = cJSON_CreateNull();
    if (borrowed) {
        *borrowed = *node;
        borrowed->next = borrowed->prev = NULL;
        borrowed->string = NULL;
        borrowed->type |= cJSON_IsReference;
    }
    return borrowed;
}

bool json_add(cJSON *object, const char *key, cJSON *item) {
    if (cJSON_AddItemToObject(object, key, item))
        return true;
    cJSON_Delete(item);
    return false;
}

bool json_replace(cJSON *object, const char *key, cJSON *item) {
    cJSON *old = cJSON_GetObjectItemCaseSensitive(object, key);
    if (!json_add(object, key, item))
        return false;
    return !old ||
           cJSON_ReplaceItemViaPointer(object, old, cJSON_DetachItemViaPointer(object, item));
}
