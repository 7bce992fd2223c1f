#include "lib/store/gunzip.h"

#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "lib/store/advice.h"

enum { BLOCK_BYTES = 256 << 10, GZIP_WRAPPER = 16 };

struct gunzip {
    int fd;
    uint64_t consumed;
    bool is_gzip, between_members;
    z_stream z; /* its input fields track `in` for other streams too */
    unsigned char in[BLOCK_BYTES], out[BLOCK_BYTES];
};

/* Fills the input block if it is used up. It stays empty at the end of the stream. */
static bool refill(struct gunzip *stream, struct error *err) {
    if (stream->z.avail_in)
        return true;
    size_t length = 0;
    for (ssize_t got = 1; got && length < BLOCK_BYTES;) {
        got = read(stream->fd, stream->in + length, BLOCK_BYTES - length);
        if (got < 0 && errno != EINTR)
            return error_errno(err, "cannot read");
        length += got > 0 ? (size_t)got : 0;
    }
    stream->consumed += length;
    stream->z.next_in = stream->in;
    stream->z.avail_in = (uInt)length;
    return true;
}

struct gunzip *gunzip_open(int fd, struct error *err) {
    struct gunzip *stream = calloc(1, sizeof *stream);
    if (!stream || inflateInit2(&stream->z, GZIP_WRAPPER + MAX_WBITS) != Z_OK) {
        free(stream);
        error_memory(err);
        return NULL;
    }
    stream->fd = fd;
    if (!refill(stream, err)) {
        gunzip_close(stream);
        return NULL;
    }
    stream->is_gzip = stream->in[0] == 0x1F && stream->in[1] == 0x8B;
    return stream;
}

void gunzip_close(struct gunzip *stream) {
    if (stream)
        inflateEnd(&stream->z);
    free(stream);
}

/* A gzip file may hold several members, and tar pads the last one with zeros. */
static bool inflate_some(struct gunzip *stream, struct error *err) {
    z_stream *z = &stream->z;
    if (stream->between_members && !*z->next_in) {
        z->next_in++;
        z->avail_in--;
        return true;
    }
    int status = inflate(z, Z_NO_FLUSH);
    stream->between_members = status == Z_STREAM_END;
    if (stream->between_members)
        status = inflateReset(z);
    if (status == Z_MEM_ERROR)
        return error_memory(err);
    return status == Z_OK ||
           error_fail(err, "damaged gzip data (%s)" FETCH_AGAIN, z->msg ? z->msg : "no progress");
}

ssize_t gunzip_read(struct gunzip *stream, const void **block, struct error *err) {
    z_stream *z = &stream->z;
    if (!stream->is_gzip) {
        if (!refill(stream, err))
            return -1;
        ssize_t length = z->avail_in;
        *block = stream->in;
        z->avail_in = 0;
        return length;
    }
    *block = z->next_out = stream->out;
    for (z->avail_out = BLOCK_BYTES; z->avail_out == BLOCK_BYTES;) {
        if (!refill(stream, err))
            return -1;
        if (!z->avail_in && stream->between_members)
            return 0;
        if (!(z->avail_in ? inflate_some(stream, err)
                          : error_fail(err, "truncated gzip data" FETCH_AGAIN)))
            return -1;
    }
    return BLOCK_BYTES - z->avail_out;
}

uint64_t gunzip_consumed(const struct gunzip *stream) {
    return stream->consumed;
}
