/* Borrowed UTF-8 text, as the stages of the tokenizer hand it on. */
#pragma once

#include <stdint.h>
#include <utf8proc.h>

#include "lib/base/util.h"
#include "lib/text/prompt.h"

struct slice {
    const char *text;
    size_t length;
    const char *from_user; /* as in prompt_text; NULL where origins do not matter */
};

struct character {
    int32_t code;
    size_t size;
};

static inline struct slice slice_of_str(const char *text) {
    return (struct slice){.text = text, .length = strlen(text)};
}

static inline struct slice slice_of_buf(const struct buf *buf) {
    return (struct slice){.text = buf_str(buf), .length = buf->length};
}

static inline struct slice slice_of_prompt(const struct prompt_text *prompt) {
    return (struct slice){buf_str(&prompt->text), prompt->text.length, prompt->from_user.data};
}

static inline struct slice slice_cut(struct slice s, size_t start, size_t end) {
    return (struct slice){s.text + start, end - start, s.from_user ? s.from_user + start : NULL};
}

static inline bool slice_equal(struct slice a, struct slice b) {
    return a.length == b.length && !memcmp(a.text, b.text, a.length);
}

static inline bool slice_starts_with(struct slice s, struct slice head) {
    return s.length >= head.length && !memcmp(s.text, head.text, head.length);
}

static inline bool slice_ends_with(struct slice s, struct slice tail) {
    return s.length >= tail.length &&
           slice_equal(slice_cut(s, s.length - tail.length, s.length), tail);
}

static inline bool slice_has_user_bytes(struct slice s) {
    for (size_t i = 0; s.from_user && i < s.length; i++)
        if (s.from_user[i])
            return true;
    return false;
}

/* The character that begins at `at`, which is before the end. */
static inline struct character slice_char_at(struct slice s, size_t at) {
    const uint8_t *bytes = (const uint8_t *)s.text + at;
    if (bytes[0] < 0x80)
        return (struct character){bytes[0], 1};
    int32_t code;
    utf8proc_ssize_t size = utf8proc_iterate(bytes, (utf8proc_ssize_t)(s.length - at), &code);
    return size > 0 ? (struct character){code, (size_t)size} : (struct character){0xFFFD, 1};
}

/* The character that ends at `at`, which is after the start. */
static inline struct character slice_char_before(struct slice s, size_t at) {
    size_t start = at - 1;
    while (start && (s.text[start] & 0xC0) == 0x80)
        start--;
    return slice_char_at(s, start);
}

/* Appends `s` to `out`, with its origins if it has any. */
static inline void slice_append(struct prompt_text *out, struct slice s) {
    buf_add(&out->text, s.text, s.length);
    if (s.from_user)
        buf_add(&out->from_user, s.from_user, s.length);
}

/* Appends `s` as a stand-in for `original`: it is the user's if any of `original` was. */
static inline void slice_append_for(struct prompt_text *out, struct slice s,
                                    struct slice original) {
    buf_add(&out->text, s.text, s.length);
    if (original.from_user && buf_reserve(&out->from_user, s.length)) {
        memset(out->from_user.data + out->from_user.length, slice_has_user_bytes(original),
               s.length);
        buf_set_length(&out->from_user, out->from_user.length + s.length);
    }
}
