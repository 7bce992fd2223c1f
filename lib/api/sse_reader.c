#include "lib/api/sse_reader.h"

#include "lib/base/util.h"

/* The value in `line` if it is the field `name`, which ends with its colon; else NULL. */
static const char *field_value(const char *line, const char *name) {
    if (!str_starts_with(line, name))
        return NULL;
    line += strlen(name);
    return line + (*line == ' ');
}

static void read_field(struct sse_reader *reader) {
    const char *line = buf_str(&reader->line);
    const char *name = field_value(line, "event:"), *failure = field_value(line, "error:");
    const char *data = failure ? failure : field_value(line, "data:");
    reader->is_error |= failure || (name && str_equal(name, "error"));
    if (!data)
        return;
    if (reader->data.length)
        buf_add_char(&reader->data, '\n');
    buf_add(&reader->data, data, reader->line.length - (size_t)(data - line));
}

static bool end_event(struct sse_reader *reader, struct error *err) {
    bool ok = buf_check(&reader->data, err) &&
              (!(reader->data.length || reader->is_error) ||
               reader->handler(&reader->data, reader->is_error, reader->context, err));
    buf_set_length(&reader->data, 0);
    reader->is_error = false;
    return ok;
}

static bool end_line(struct sse_reader *reader, struct error *err) {
    if (!reader->line.length)
        return end_event(reader, err);
    read_field(reader);
    buf_set_length(&reader->line, 0);
    return true;
}

bool sse_reader_feed(struct sse_reader *reader, const char *bytes, size_t length,
                     struct error *err) {
    for (size_t at = 0; at < length; at++) {
        size_t start = at;
        while (at < length && bytes[at] != '\n' && bytes[at] != '\r')
            at++;
        if (at - start + reader->line.length + reader->data.length > SSE_EVENT_LIMIT)
            return error_fail(err, "sent an event of more than %d bytes", SSE_EVENT_LIMIT);
        buf_add(&reader->line, bytes + start, at - start);
        bool completes_crlf = reader->after_cr && bytes[start] == '\n';
        reader->after_cr = at < length && bytes[at] == '\r';
        if (!buf_check(&reader->line, err) ||
            (at < length && !completes_crlf && !end_line(reader, err)))
            return false;
    }
    return true;
}

bool sse_reader_finish(struct sse_reader *reader, struct error *err) {
    return end_line(reader, err) && end_event(reader, err);
}

void sse_reader_release(struct sse_reader *reader) {
    buf_release(&reader->line);
    buf_release(&reader->data);
}
