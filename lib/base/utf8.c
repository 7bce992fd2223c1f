#include "lib/base/utf8.h"

#include <stdint.h>
#include <string.h>
#include <utf8proc.h>

/* The length of the character at `text`, or 0 if it is invalid. */
static size_t decode(const char *text, size_t length, utf8proc_int32_t *code) {
    utf8proc_ssize_t size =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)length, code);
    return size > 0 ? (size_t)size : 0;
}

static bool is_ascii_word(const char *text) {
    uint64_t word;
    memcpy(&word, text, sizeof word);
    return !(word & 0x8080808080808080);
}

size_t utf8_valid_prefix(const char *text, size_t length) {
    size_t at = 0;
    while (at < length) {
        utf8proc_int32_t code;
        size_t size = 1;
        if (length - at >= 8 && is_ascii_word(text + at))
            size = 8;
        else if (text[at] & 0x80)
            size = decode(text + at, length - at, &code);
        if (!size)
            break;
        at += size;
    }
    return at;
}

size_t utf8_line_at(const char *text, size_t offset) {
    size_t line = 1;
    for (size_t i = 0; i < offset; i++)
        line += text[i] == '\n';
    return line;
}

bool utf8_check(const char *text, size_t length, struct error *err) {
    size_t valid = utf8_valid_prefix(text, length);
    if (valid == length)
        return true;
    return error_fail(err, "line %zu: invalid UTF-8 (byte 0x%02X); save it as UTF-8",
                      utf8_line_at(text, valid), (unsigned char)text[valid]);
}

void utf8_make_printable(char *text) {
    for (size_t at = 0, length = strlen(text); at < length;) {
        utf8proc_int32_t code;
        size_t size = decode(text + at, length - at, &code);
        bool printable = size && utf8proc_category(code) != UTF8PROC_CATEGORY_CC;
        size = size ? size : 1;
        if (!printable)
            memset(text + at, '?', size);
        at += size;
    }
}
