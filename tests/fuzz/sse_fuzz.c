/* A stream gives the same events whole as byte by byte. */
#include <stdint.h>

#include "lib/api/sse_reader.h"
#include "lib/base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool collect(const struct buf *data, bool is_error, void *context, struct error *err) {
    buf_printf(context, "%d %zu ", is_error, data->length);
    buf_add(context, data->data, data->length);
    return buf_check(context, err);
}

static struct buf read_events(const char *stream, size_t size, size_t piece) {
    struct error err;
    struct buf events = {0};
    struct sse_reader reader = {.handler = collect, .context = &events};
    bool ok = true;
    for (size_t at = 0; ok && at < size; at += piece)
        ok = sse_reader_feed(&reader, stream + at, piece, &err);
    buf_add_char(&events, ok && sse_reader_finish(&reader, &err) ? '.' : '!');
    sse_reader_release(&reader);
    return events;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buf whole = read_events((const char *)data, size, size);
    struct buf split = read_events((const char *)data, size, 1);
    if (whole.length != split.length || memcmp(whole.data, split.data, whole.length))
        abort();
    buf_release(&whole);
    buf_release(&split);
    return 0;
}
