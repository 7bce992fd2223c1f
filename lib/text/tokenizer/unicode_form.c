/* utf8proc decomposes and composes. The marks are ordered here, because its own sort takes
 * quadratic time on a long run of them. */
#include "lib/text/tokenizer/unicode_form.h"

#include <stdlib.h>

enum {
    MAX_DECOMPOSITION = 18, /* characters, for U+FDFA */
    CODE_BITS = 21,
    CLASS_SHIFT = 56,
    HANGUL_T_BASE = 0x11A7,
};

struct workspace {
    utf8proc_option_t options;
    int32_t *codes;
    size_t count, capacity;
    uint64_t *keys;
    size_t key_capacity;
};

static bool decompose(struct workspace *w, struct slice text) {
    w->count = 0;
    for (size_t at = 0; at < text.length;) {
        struct character c = slice_char_at(text, at);
        /* One more, for the terminator that utf8proc_reencode writes. */
        if (!array_reserve(w->codes, w->capacity, w->count + MAX_DECOMPOSITION + 1))
            return false;
        utf8proc_ssize_t count = utf8proc_decompose_char(c.code, w->codes + w->count,
                                                         MAX_DECOMPOSITION, w->options, NULL);
        if (count < 0 || count > MAX_DECOMPOSITION)
            return false;
        w->count += (size_t)count;
        at += c.size;
    }
    return true;
}

static uint64_t combining_class(int32_t code) {
    return (uint64_t)utf8proc_get_property(code)->combining_class;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

/* Sorts by combining class, and then by position. */
static bool sort_marks(struct workspace *w, int32_t *marks, size_t count) {
    if (!array_reserve(w->keys, w->key_capacity, count))
        return false;
    for (size_t i = 0; i < count; i++)
        w->keys[i] = combining_class(marks[i]) << CLASS_SHIFT | (uint64_t)i << CODE_BITS |
                     (uint64_t)marks[i];
    qsort(w->keys, count, sizeof *w->keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(w->keys[i] & ((1 << CODE_BITS) - 1));
    return true;
}

static bool order_marks(struct workspace *w) {
    for (size_t start = 0, end; start < w->count; start = end + 1) {
        for (end = start; end < w->count && combining_class(w->codes[end]);)
            end++;
        if (end - start > 1 && !sort_marks(w, w->codes + start, end - start))
            return false;
    }
    return true;
}

static void append_changed(struct prompt_text *out, struct slice before, struct slice after) {
    size_t shorter = MIN(before.length, after.length), head = 0, tail = 0;
    while (head < shorter && before.text[head] == after.text[head])
        head++;
    while (head + tail < shorter &&
           before.text[before.length - 1 - tail] == after.text[after.length - 1 - tail])
        tail++;
    slice_append(out, slice_cut(before, 0, head));
    slice_append_for(out, slice_cut(after, head, after.length - tail), before);
    slice_append(out, slice_cut(before, before.length - tail, before.length));
}

static bool normalize_run(struct workspace *w, struct slice run, struct prompt_text *out) {
    if (!decompose(w, run) || !order_marks(w))
        return false;
    utf8proc_ssize_t length = utf8proc_reencode(w->codes, (utf8proc_ssize_t)w->count, w->options);
    if (length < 0)
        return false;
    append_changed(out, run,
                   (struct slice){.text = (const char *)w->codes, .length = (size_t)length});
    return true;
}

/* A run ends before a character that nothing earlier can combine with: ASCII, and the Hangul
 * vowel that some releases of utf8proc would take for an empty final consonant and drop. */
static size_t run_end(struct slice text, size_t start) {
    size_t end = start + slice_char_at(text, start).size;
    while (end < text.length) {
        struct character c = slice_char_at(text, end);
        if (c.code < 0x80 || c.code == HANGUL_T_BASE)
            break;
        end += c.size;
    }
    return end;
}

void unicode_form_apply(struct unicode_form form, struct slice text, struct prompt_text *out) {
    struct workspace w = {.options = UTF8PROC_STABLE | (form.compatible ? UTF8PROC_COMPAT : 0) |
                                     (form.composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE)};
    size_t done = 0;
    for (size_t at = 0; at < text.length && !out->text.failed; at++) {
        if (!(text.text[at] & 0x80))
            continue;
        size_t start = at > done ? at - 1 : at; /* a mark may combine with the letter before it */
        slice_append(out, slice_cut(text, done, start));
        done = run_end(text, start);
        out->text.failed |= !normalize_run(&w, slice_cut(text, start, done), out);
        at = done - 1;
    }
    slice_append(out, slice_cut(text, done, text.length));
    free(w.codes);
    free(w.keys);
}
