/* Whole files in and out. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "lib/base/buf.h"

/* Appends all that `fd` holds to `out`, failing as soon as that passes `limit` bytes. `name` is
 * for messages. */
bool file_read_fd(int fd, const char *name, size_t limit, struct buf *out, struct error *err);
bool file_read(const char *path, size_t limit, struct buf *out, struct error *err);

/* Makes a text input the same however it was saved: drops a BOM, turns CRLF into LF, and refuses
 * invalid UTF-8 with `name` and the line. */
bool file_clean_text(struct buf *text, const char *name, struct error *err);

/* Reads exactly `length` bytes at `offset`. On failure errno says why: ENODATA if the file ends. */
bool file_read_at(int fd, void *bytes, size_t length, uint64_t offset);

/* Writes everything, through short writes and interruptions. On failure errno says why. */
bool file_write_all(int fd, const void *bytes, size_t length);
