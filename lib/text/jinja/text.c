#include "lib/text/jinja/text.h"

#include <utf8proc.h>

static void check_length(struct run *run, size_t length) {
    if (length > JINJA_MAX_TEXT)
        jinja_fail(run, "the output or a string is longer than the limit of %d MiB",
                   JINJA_MAX_TEXT >> 20);
}

/* Copies `piece` over the bytes of `text` from `offset`, which no other view sees yet. */
static void fill(struct run *run, struct text text, size_t offset, struct text piece) {
    if (!piece.store)
        return;
    run_scan(run, piece.length);
    char *bytes = text.store->data + text.offset + offset;
    memcpy(bytes, text_bytes(piece), piece.length);
    memcpy(bytes + text.store->capacity, text_marks(piece), piece.length);
    text.store->wide |= piece.store->wide;
}

/* Moves `text` to a new store, with room before and after it. */
static void relocate(struct run *run, struct text *text, size_t before, size_t after) {
    size_t capacity = before + text->length + after;
    struct text moved = {jinja_alloc(run, sizeof *moved.store + 2 * capacity), before,
                         text->length};
    *moved.store =
        (struct text_store){before, before + text->length, capacity, .compiled = run->compiling};
    fill(run, moved, 0, *text);
    *text = moved;
}

static bool may_change(const struct run *run, const struct text_store *store) {
    return store && store->compiled == run->compiling;
}

/* These two add `extra` bytes for the caller to fill. */
static void grow_back(struct run *run, struct text *text, size_t extra) {
    check_length(run, text->length + extra);
    const struct text_store *store = text->store;
    if (!may_change(run, store) || text->offset + text->length != store->end ||
        extra > store->capacity - store->end)
        relocate(run, text, 0, extra + text->length + 16);
    text->store->end += extra;
    text->length += extra;
}

static void grow_front(struct run *run, struct text *text, size_t extra) {
    check_length(run, text->length + extra);
    const struct text_store *store = text->store;
    if (!may_change(run, store) || text->offset != store->start || extra > store->start)
        relocate(run, text, extra + text->length / 4, text->length / 4 + 16);
    text->store->start -= extra;
    text->offset -= extra;
    text->length += extra;
}

struct text jinja_concat(struct run *run, struct text left, struct text right) {
    if (!left.length || !right.length)
        return left.length ? left : right;
    if (left.length < right.length) {
        grow_front(run, &right, left.length);
        fill(run, right, 0, left);
        return right;
    }
    grow_back(run, &left, right.length);
    fill(run, left, left.length - right.length, right);
    return left;
}

void jinja_append(struct run *run, struct text *text, struct text piece) {
    *text = jinja_concat(run, *text, piece);
}

void jinja_append_bytes(struct run *run, struct text *text, const char *bytes, size_t length,
                        bool from_user) {
    if (!length)
        return;
    run_scan(run, length);
    grow_back(run, text, length);
    char *end = text->store->data + text->store->end - length, bits = 0;
    memcpy(end, bytes, length);
    memset(end + text->store->capacity, from_user, length);
    for (size_t i = 0; i < length; i++)
        bits |= bytes[i];
    text->store->wide |= (bits & 0x80) != 0;
}

void jinja_append_str(struct run *run, struct text *text, const char *string, bool from_user) {
    jinja_append_bytes(run, text, string, strlen(string), from_user);
}

void jinja_append_code(struct run *run, struct text *text, int32_t code, bool from_user) {
    uint8_t bytes[4];
    size_t length = utf8proc_encode_char(code, bytes);
    jinja_append_bytes(run, text, (char *)bytes, length, from_user);
}

struct text jinja_text(struct run *run, const char *string) {
    struct text text = {0};
    jinja_append_str(run, &text, string, false);
    return text;
}

struct text jinja_repeat(struct run *run, struct text text, int64_t times) {
    struct text all = {0};
    if (times <= 0 || !text.length)
        return all;
    grow_back(run, &all, (size_t)MIN(times, JINJA_MAX_TEXT + 1) * text.length);
    fill(run, all, 0, text);
    for (size_t done = text.length; done < all.length; done *= 2)
        fill(run, all, done, text_slice(all, 0, MIN(done, all.length - done)));
    return all;
}

static bool continues(char byte) {
    return (byte & 0xC0) == 0x80;
}

int32_t jinja_next_code(struct text text, size_t *offset) {
    const uint8_t *bytes = (const uint8_t *)text_bytes(text) + *offset;
    int32_t code = *bytes;
    *offset += code < 0x80 ? 1 : utf8proc_iterate(bytes, text.length - *offset, &code);
    return code;
}

int32_t jinja_previous_code(struct text text, size_t *offset) {
    do
        --*offset;
    while (continues(text_at(text, *offset)));
    size_t start = *offset;
    return jinja_next_code(text, &start);
}

static bool is_ascii(struct text text) {
    return !text.store || !text.store->wide;
}

size_t jinja_count_codes(struct run *run, struct text text) {
    if (is_ascii(text))
        return text.length;
    run_scan(run, text.length);
    const char *bytes = text_bytes(text);
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += !continues(bytes[i]);
    return count;
}

size_t jinja_seek(struct run *run, struct text text, int64_t index) {
    if (is_ascii(text))
        return index < 0 ? MAX(index + text.length, 0) : MIN(index, text.length);
    size_t offset = index < 0 ? text.length : 0;
    for (; index < 0 && offset > 0; index++, run_steps(run, 1))
        jinja_previous_code(text, &offset);
    for (; index > 0 && offset < text.length; index--, run_steps(run, 1))
        jinja_next_code(text, &offset);
    return offset;
}

int jinja_compare_texts(struct run *run, struct text a, struct text b) {
    size_t common = MIN(a.length, b.length);
    run_scan(run, common);
    int order = memcmp(text_bytes(a), text_bytes(b), common);
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

size_t jinja_find(struct run *run, struct text text, struct text needle) {
    const char *bytes = text_bytes(text);
    const char *found = memmem(bytes, text.length, text_bytes(needle), needle.length);
    run_scan(run, found ? (size_t)(found - bytes) + needle.length : text.length);
    return found ? (size_t)(found - bytes) : TEXT_NOT_FOUND;
}

size_t jinja_find_last(struct run *run, struct text text, struct text needle) {
    for (int64_t at = (int64_t)text.length - needle.length; at >= 0; at--)
        if (!jinja_compare_texts(run, text_slice(text, at, at + needle.length), needle))
            return at;
    return TEXT_NOT_FOUND;
}

struct text jinja_replace(struct run *run, struct text text, struct text old, struct text new,
                          int64_t limit) {
    struct text out = {0};
    for (int64_t done = 0; done != limit; done++) {
        size_t at = jinja_find(run, text, old);
        /* The empty string matches once between any two characters. */
        if (!old.length && done)
            at = text.length ? jinja_seek(run, text, 1) : TEXT_NOT_FOUND;
        if (at == TEXT_NOT_FOUND)
            break;
        jinja_append(run, &out, text_slice(text, 0, at));
        jinja_append(run, &out, new);
        text = text_from(text, at + old.length);
    }
    return jinja_concat(run, out, text);
}

/* Whether the character at bytes [start, end) is one to strip. */
static bool in_set(struct run *run, struct text text, size_t start, size_t end,
                   const struct text *set) {
    run_steps(run, 1);
    if (set)
        return jinja_find(run, *set, text_slice(text, start, end)) != TEXT_NOT_FOUND;
    return jinja_is_space(jinja_next_code(text, &start));
}

struct text jinja_strip(struct run *run, struct text text, const struct text *set, enum side side) {
    size_t start = 0, end = text.length;
    for (size_t next = start; side & SIDE_LEFT && start < end; start = next) {
        jinja_next_code(text, &next);
        if (!in_set(run, text, start, next, set))
            break;
    }
    for (size_t last = end; side & SIDE_RIGHT && start < end; end = last) {
        jinja_previous_code(text, &last);
        if (!in_set(run, text, last, end, set))
            break;
    }
    return text_slice(text, start, end);
}
