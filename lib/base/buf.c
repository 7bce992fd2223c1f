#include "lib/base/buf.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/util.h"

bool array_grow(void *items_address, size_t *capacity, size_t needed, size_t item_size) {
    size_t wanted = MAX(needed, *capacity + *capacity / 2 + 16);
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = reallocarray(items, wanted, item_size);
    if (!items)
        return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = wanted;
    return true;
}

bool buf_reserve(struct buf *buf, size_t extra) {
    if (buf->failed || extra >= SIZE_MAX - buf->length ||
        !array_reserve(buf->data, buf->capacity, buf->length + extra + 1)) {
        buf->failed = true;
        return false;
    }
    buf_set_length(buf, buf->length);
    return true;
}

void buf_set_length(struct buf *buf, size_t length) {
    buf->length = length;
    if (buf->data)
        buf->data[length] = '\0';
}

void buf_add(struct buf *buf, const void *bytes, size_t length) {
    if (!length || !buf_reserve(buf, length))
        return;
    memcpy(buf->data + buf->length, bytes, length);
    buf_set_length(buf, buf->length + length);
}

void buf_add_str(struct buf *buf, const char *text) {
    buf_add(buf, text, strlen(text));
}

void buf_add_char(struct buf *buf, char c) {
    buf_add(buf, &c, 1);
}

void buf_printf(struct buf *buf, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (length < 0 || !buf_reserve(buf, (size_t)length)) {
        buf->failed = true;
        return;
    }
    va_start(args, format);
    vsnprintf(buf->data + buf->length, (size_t)length + 1, format, args);
    va_end(args);
    buf->length += (size_t)length;
}

void buf_drop_front(struct buf *buf, size_t length) {
    if (!length)
        return;
    memmove(buf->data, buf->data + length, buf->length - length);
    buf_set_length(buf, buf->length - length);
}

bool buf_check(const struct buf *buf, struct error *err) {
    return !buf->failed || error_memory(err);
}

void buf_release(struct buf *buf) {
    free(buf->data);
    *buf = (struct buf){0};
}
