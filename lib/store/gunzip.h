/* Reads a stream, and inflates it on the way if it is gzip. libarchive can do that too, but it
 * ignores gzip's checksum, and damaged weights would load without a word. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "lib/base/error.h"

struct gunzip;

/* `fd` stays the caller's. */
struct gunzip *gunzip_open(int fd, struct error *err);
void gunzip_close(struct gunzip *stream);

/* Points `*block` at the next bytes and returns their count: 0 at the end, -1 on failure. */
ssize_t gunzip_read(struct gunzip *stream, const void **block, struct error *err);
/* How many bytes have been taken from the descriptor. */
uint64_t gunzip_consumed(const struct gunzip *stream);
