/* Growable bytes and arrays. A zeroed object is empty and ready; so is a released one. */
#pragma once

#include <stddef.h>

#include "lib/base/error.h"

/* `data` is NUL-terminated once anything was added. A failed allocation sets `failed` and makes
 * later additions do nothing, so a writer checks once, with buf_check, when it has finished. */
struct buf {
    char *data;
    size_t length, capacity;
    bool failed;
};

/* Makes room for `extra` more bytes and a terminator. */
bool buf_reserve(struct buf *buf, size_t extra);
void buf_add(struct buf *buf, const void *bytes, size_t length);
void buf_add_str(struct buf *buf, const char *text);
void buf_add_char(struct buf *buf, char c);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
/* Sets the length, which must lie within the room that was reserved. */
void buf_set_length(struct buf *buf, size_t length);
void buf_drop_front(struct buf *buf, size_t length);
bool buf_check(const struct buf *buf, struct error *err);
void buf_release(struct buf *buf);

/* The contents; "" for an empty buffer. */
static inline const char *buf_str(const struct buf *buf) {
    return buf->data ? buf->data : "";
}

/* Makes room for `needed` elements in the malloc'ed array `items`, whose room is counted by the
 * size_t `capacity`. Yields false, with both unchanged, when memory runs out. */
#define array_reserve(items, capacity, needed) \
    ((size_t)(needed) <= (capacity) ||         \
     array_grow(&(items), &(capacity), needed, sizeof(__typeof__(*(items)))))
bool array_grow(void *items_address, size_t *capacity, size_t needed, size_t item_size);
