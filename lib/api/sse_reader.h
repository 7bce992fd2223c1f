/* Splits server-sent events, in whatever pieces they arrive. Lines end with LF, CRLF or CR. */
#pragma once

#include "lib/base/buf.h"

enum { SSE_EVENT_LIMIT = 4 << 20 };

/* `data` is an event's data lines, joined by LF. `is_error` marks one that is named "error", or
 * that came as the `error:` lines which some servers send. Returning false stops the reader. */
typedef bool sse_handler(const struct buf *data, bool is_error, void *context, struct error *err);

/* Set the first two members, and zero the rest. */
struct sse_reader {
    sse_handler *handler;
    void *context;
    struct buf line, data;
    bool is_error, after_cr;
};

/* Fails if the handler does, or if an event outgrows SSE_EVENT_LIMIT bytes. */
bool sse_reader_feed(struct sse_reader *reader, const char *bytes, size_t length,
                     struct error *err);
/* At the end of the stream: hands over a last event that lacks its blank line. */
bool sse_reader_finish(struct sse_reader *reader, struct error *err);
void sse_reader_release(struct sse_reader *reader);
