/* json_parse: a scan before cJSON that refuses what it would let through, and a walk after it
 * that restores what it drops. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/json.h"
#include "lib/base/map.h"
#include "lib/base/utf8.h"
#include "lib/base/util.h"

enum { EXACT_DIGITS = 15, FEW_KEYS = 8 };

/* A number that must keep its spelling: the `ordinal`th of the document. */
struct spelling {
    size_t ordinal, start, length;
};

struct scan {
    const char *text;
    size_t length, at;
    size_t values, max_values, numbers;
    int depth;
    struct buf patched; /* the text up to `patched_to`, with each \u0000 replaced */
    size_t patched_to;
    struct spelling *spellings;
    size_t spelling_count, spelling_capacity, spellings_used;
    struct error *err;
};

/* Blames the member of the outermost object that is open at `end`. The text need not be valid. */
static bool blame_member(const char *text, size_t end, struct error *err) {
    char key[sizeof err->field] = "";
    size_t string = 0, string_end = 0;
    int depth = 0;
    for (size_t at = 0; at < end; at++) {
        char c = text[at];
        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        if (c == '"') {
            for (string = ++at; at < end && text[at] != '"'; at++)
                at += text[at] == '\\';
            string_end = at;
        } else if (depth == 1 && c == ':') {
            snprintf(key, sizeof key, "%.*s", (int)MIN(string_end - string, sizeof key - 1),
                     text + string);
        } else if (depth < 1 || (depth == 1 && c == ',')) {
            *key = '\0';
        }
    }
    return error_blame(err, CAUSE_INVALID, key);
}

static bool scan_fail(const struct scan *s, const char *what) {
    error_fail(s->err, "line %zu: %s", utf8_line_at(s->text, s->at), what);
    return blame_member(s->text, s->at, s->err);
}

static unsigned char peek(const struct scan *s, size_t ahead) {
    return s->at + ahead < s->length ? (unsigned char)s->text[s->at + ahead] : 0;
}

static bool scan_escape(struct scan *s) {
    if (peek(s, 1) != 'u') {
        s->at += 2;
        return true;
    }
    for (size_t i = 2; i < 6; i++)
        if (!isxdigit(peek(s, i)))
            return scan_fail(s, "\\u needs four hexadecimal digits");
    if (!memcmp(s->text + s->at, "\\u0000", 6)) {
        buf_add(&s->patched, s->text + s->patched_to, s->at - s->patched_to);
        buf_add_str(&s->patched, "\xC0\x80");
        s->patched_to = s->at + 6;
    }
    s->at += 6;
    return true;
}

static bool scan_string(struct scan *s) {
    for (s->at++; s->at < s->length;) {
        unsigned char c = peek(s, 0);
        if (c < ' ')
            return scan_fail(s, "a string holds a raw control character or lacks its end quote");
        if (c != '\\')
            s->at++;
        else if (!scan_escape(s))
            return false;
        if (c == '"')
            return true;
    }
    s->at = s->length;
    return scan_fail(s, "the text ends inside a string");
}

static bool skip_digits(struct scan *s) {
    size_t start = s->at;
    while (isdigit(peek(s, 0)))
        s->at++;
    return s->at > start;
}

static bool scan_number(struct scan *s) {
    size_t start = s->at;
    s->at += peek(s, 0) == '-';
    bool ok = !(peek(s, 0) == '0' && isdigit(peek(s, 1))) && skip_digits(s);
    size_t whole_end = s->at;
    if (ok && peek(s, 0) == '.') {
        s->at++;
        ok = skip_digits(s);
    }
    if (ok && tolower(peek(s, 0)) == 'e') {
        s->at += peek(s, 1) == '+' || peek(s, 1) == '-' ? 2 : 1;
        ok = skip_digits(s);
    }
    if (!ok)
        return scan_fail(s, "invalid number");
    if (s->at > whole_end || s->at - start > EXACT_DIGITS) {
        if (!array_reserve(s->spellings, s->spelling_capacity, s->spelling_count + 1))
            return error_memory(s->err);
        s->spellings[s->spelling_count++] = (struct spelling){s->numbers, start, s->at - start};
    }
    s->numbers++;
    return true;
}

static bool scan_punctuation(struct scan *s, unsigned char c) {
    bool opens = c == '[' || c == '{';
    s->depth += opens - (c == ']' || c == '}');
    s->values += opens || c == ',';
    if (s->depth > JSON_MAX_DEPTH)
        return scan_fail(s, "arrays and objects are nested more than 256 deep");
    if (s->values > s->max_values)
        return error_fail(s->err, "more than the limit of %zu JSON values", s->max_values) ||
               blame_member(s->text, s->at, s->err);
    if (c < ' ' && c != '\n' && c != '\r' && c != '\t')
        return scan_fail(s, "invalid JSON: a control character");
    s->at++;
    return true;
}

static bool scan_text(struct scan *s) {
    bool ok = true;
    while (ok && s->at < s->length) {
        unsigned char c = peek(s, 0);
        if (c == ' ')
            s->at++;
        else if (c == '"')
            ok = scan_string(s);
        else if (c == '-' || isdigit(c))
            ok = scan_number(s);
        else
            ok = scan_punctuation(s, c);
    }
    if (s->patched_to)
        buf_add(&s->patched, s->text + s->patched_to, s->length - s->patched_to);
    return ok && buf_check(&s->patched, s->err);
}

static cJSON *build_tree(const struct scan *s) {
    const char *text = s->patched_to ? s->patched.data : s->text, *end = text;
    size_t length = s->patched_to ? s->patched.length : s->length;
    cJSON *root = cJSON_ParseWithLengthOpts(text, length, &end, false);
    size_t at = (size_t)(end - text);
    while (root && at < length && isspace((unsigned char)text[at]))
        at++;
    if (root && at == length)
        return root;
    const char *what = root       ? "more text follows the JSON value"
                       : s->depth ? "invalid JSON: a bracket is not closed, or the text is cut off"
                                  : "invalid JSON";
    error_fail(s->err, "line %zu: %s", utf8_line_at(text, at), what);
    blame_member(text, at, s->err);
    cJSON_Delete(root);
    return NULL;
}

static bool repeated_key(const cJSON *member, struct error *err) {
    return error_refuse(err, CAUSE_INVALID, member->string,
                        "the key '%.200s' appears twice in one object", member->string);
}

static bool check_keys(const cJSON *object, struct error *err) {
    size_t count = (size_t)cJSON_GetArraySize(object);
    if (count <= FEW_KEYS) {
        for (const cJSON *member = object->child; member; member = member->next)
            if (cJSON_GetObjectItemCaseSensitive(object, member->string) != member)
                return repeated_key(member, err);
        return true;
    }
    struct map seen = {0};
    bool ok = map_reserve(&seen, count) || error_memory(err);
    for (const cJSON *member = object->child; ok && member; member = member->next) {
        size_t before = seen.count;
        map_put(&seen, member->string, strlen(member->string), 0);
        ok = seen.count > before || repeated_key(member, err);
    }
    map_release(&seen);
    return ok;
}

static bool restore_spelling(struct scan *s, cJSON *number) {
    size_t ordinal = s->numbers++;
    if (s->spellings_used == s->spelling_count ||
        s->spellings[s->spellings_used].ordinal != ordinal)
        return true;
    const struct spelling *spelling = &s->spellings[s->spellings_used++];
    number->valuestring = strndup(s->text + spelling->start, spelling->length);
    return number->valuestring || error_memory(s->err);
}

static bool finish_node(struct scan *s, cJSON *node) {
    if (cJSON_IsNumber(node))
        return restore_spelling(s, node);
    if (cJSON_IsObject(node) && !check_keys(node, s->err))
        return false;
    for (cJSON *child = node->child; child; child = child->next)
        if (!finish_node(s, child))
            return false;
    return true;
}

cJSON *json_parse(const char *text, size_t length, size_t max_values, struct error *err) {
    size_t bom = length >= 3 && !memcmp(text, "\xEF\xBB\xBF", 3) ? 3 : 0;
    struct scan s = {
        .text = length ? text + bom : "",
        .length = length - bom,
        .max_values = max_values,
        .err = err,
    };
    bool is_text = utf8_check(s.text, s.length, err) ||
                   blame_member(s.text, utf8_valid_prefix(s.text, s.length), err);
    cJSON *root = is_text && scan_text(&s) ? build_tree(&s) : NULL;
    s.numbers = 0;
    if (root && !finish_node(&s, root)) {
        cJSON_Delete(root);
        root = NULL;
    }
    buf_release(&s.patched);
    free(s.spellings);
    return root;
}

cJSON *json_parse_object(const char *text, size_t length, size_t max_values, struct error *err) {
    cJSON *root = json_parse(text, length, max_values, err);
    if (!root || cJSON_IsObject(root))
        return root;
    cJSON_Delete(root);
    error_fail(err, "expected a JSON object");
    return NULL;
}
