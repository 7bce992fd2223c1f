#include "lib/text/tokenizer/tables.h"

#include "lib/base/utf8.h"
#include "lib/base/util.h"

enum { MAX_OTHER_VALUES = 1 << 22, MAX_ID_DIGITS = 9, TABLE_DEPTH = 3 };

/* All of these stop at the document's terminator. */

static const char *skip_blanks(const char *at) {
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
        at++;
    return at;
}

/* From an opening quote to the closing one, or to the control character that breaks the string. */
static const char *string_end(const char *at) {
    for (at++; *at != '"' && (unsigned char)*at >= ' '; at++)
        at += *at == '\\' && at[1];
    return at;
}

/* `keys` are the strings last seen at depths 1 and 2. */
static struct table *table_named(struct tables *tables, const char *const keys[], char bracket) {
    if (!str_starts_with(keys[1], "\"model\""))
        return NULL;
    if (bracket == '{')
        return str_starts_with(keys[2], "\"vocab\"") ? &tables->vocab : NULL;
    return str_starts_with(keys[2], "\"merges\"") ? &tables->merges : NULL;
}

/* Follows only brackets, strings and commas; the rest is checked by whoever reads each part.
 * Appends the document, less the tables' items, to `rest`. */
static void cut_tables(const struct buf *document, struct tables *tables, struct buf *rest) {
    const char *text = buf_str(document), *copied = text, *opened = text;
    const char *keys[TABLE_DEPTH] = {"", "", ""};
    struct table *table = NULL;
    size_t depth = 0, commas = 0;
    for (const char *at = text; *(at = skip_blanks(at)); at += *at != '\0') {
        if (*at == '"') {
            if (depth < TABLE_DEPTH)
                keys[depth] = at;
            at = string_end(at);
        } else if (*at == ',') {
            commas += depth == TABLE_DEPTH;
        } else if ((*at == '{' || *at == '[') && ++depth == TABLE_DEPTH) {
            table = table_named(tables, keys, *at);
            opened = at;
            commas = 0;
        } else if ((*at == '}' || *at == ']') && depth-- == TABLE_DEPTH && table) {
            *table =
                (struct table){text, opened, at, skip_blanks(opened + 1) == at ? 0 : commas + 1};
            buf_add(rest, copied, (size_t)(opened + 1 - copied));
            copied = at;
        }
    }
    buf_add(rest, copied, document->length - (size_t)(copied - text));
}

cJSON *tables_find(const struct buf *document, struct tables *tables, struct error *err) {
    struct buf rest = {0};
    *tables = (struct tables){0};
    cut_tables(document, tables, &rest);
    cJSON *json = buf_check(&rest, err)
                      ? json_parse_object(rest.data, rest.length, MAX_OTHER_VALUES, err)
                      : NULL;
    if (!json && !rest.failed) /* for a message with the true line */
        cJSON_Delete(json_parse_object(document->data, document->length, MAX_OTHER_VALUES, err));
    buf_release(&rest);
    return json;
}

static bool expected(const struct table *table, const char *what, struct error *err) {
    size_t line = utf8_line_at(table->document, (size_t)(table->at - table->document));
    return error_fail(err, "line %zu: expected %s", line, what);
}

static bool take(struct table *table, char c) {
    table->at = skip_blanks(table->at);
    bool found = *table->at == c;
    table->at += found;
    return found;
}

/* Appends the string's text. The few that have escapes go through the JSON parser. */
static bool take_string(struct table *table, struct buf *out) {
    const char *start = table->at = skip_blanks(table->at);
    const char *end = *start == '"' ? string_end(start) : start;
    if (*end != '"')
        return false;
    table->at = end + 1;
    if (!memchr(start, '\\', (size_t)(end - start))) {
        buf_add(out, start + 1, (size_t)(end - start - 1));
        return true;
    }
    struct error ignored;
    cJSON *string = json_parse(start, (size_t)(table->at - start), 1, &ignored);
    if (!string)
        return false;
    json_unpack_string(string->valuestring, out);
    cJSON_Delete(string);
    return true;
}

static bool ends_item(struct table *table) {
    table->at = skip_blanks(table->at);
    return *table->at == ',' || table->at == table->end;
}

bool table_read_token(struct table *vocab, struct buf *spelling, int32_t *id, struct error *err) {
    vocab->at++;
    buf_set_length(spelling, 0);
    if (!take_string(vocab, spelling) || !take(vocab, ':'))
        return expected(vocab, "a token and its id", err);
    const char *digits = vocab->at = skip_blanks(vocab->at);
    for (*id = 0; *vocab->at >= '0' && *vocab->at <= '9' && vocab->at - digits < MAX_ID_DIGITS;)
        *id = *id * 10 + (*vocab->at++ - '0');
    if (vocab->at == digits || !ends_item(vocab))
        *id = -1;
    return buf_check(spelling, err);
}

static bool take_pair(struct table *merges, struct buf *joined, size_t *middle) {
    if (!take_string(merges, joined))
        return false;
    *middle = joined->length;
    return take(merges, ',') && take_string(merges, joined) && take(merges, ']');
}

static bool take_spaced_pair(struct table *merges, struct buf *joined, size_t *middle) {
    char *space = take_string(merges, joined) && joined->length
                      ? memchr(joined->data, ' ', joined->length)
                      : NULL;
    if (!space)
        return false;
    *middle = (size_t)(space - joined->data);
    memmove(space, space + 1, joined->length - *middle - 1);
    buf_set_length(joined, joined->length - 1);
    return true;
}

bool table_read_merge(struct table *merges, struct buf *joined, size_t *middle, struct error *err) {
    merges->at++;
    buf_set_length(joined, 0);
    bool ok = take(merges, '[') ? take_pair(merges, joined, middle)
                                : take_spaced_pair(merges, joined, middle);
    return buf_check(joined, err) &&
           ((ok && ends_item(merges)) || expected(merges, "\"a b\" or [\"a\", \"b\"]", err));
}
