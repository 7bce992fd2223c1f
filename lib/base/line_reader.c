#include "lib/base/line_reader.h"

#include <poll.h>
#include <unistd.h>

#include "lib/base/util.h"

enum { READ_BYTES = 64 << 10 };

/* `end` is where the newline stands, or would. Files that were joined have a BOM on later lines. */
static void take_line(struct line_reader *r, struct line *line, size_t end) {
    char *text = r->held.data + r->start;
    size_t length = end - r->start;
    bool ended = end < r->held.length;
    bool too_long = r->dropped + length > r->limit;
    r->offset += r->dropped + length + ended;
    r->start = r->scanned = end + ended;
    r->dropped = 0;
    r->number++;
    length = too_long ? 0 : length - (length && text[length - 1] == '\r');
    text[length] = '\0';
    size_t bom = str_starts_with(text, "\xEF\xBB\xBF") ? 3 : 0;
    *line = (struct line){text + bom, length - bom, too_long, ended};
}

static enum line_step read_more(struct line_reader *r, int milliseconds, struct error *err) {
    if (r->held.length - r->start > r->limit) {
        r->dropped += r->held.length - r->start;
        r->start = r->held.length;
    }
    if (r->start)
        buf_drop_front(&r->held, r->start);
    r->start = 0;
    r->scanned = r->held.length;
    if (!buf_reserve(&r->held, READ_BYTES)) {
        error_memory(err);
        return LINE_FAILED;
    }
    if (!poll(&(struct pollfd){r->fd, POLLIN, 0}, 1, milliseconds))
        return LINE_PENDING;
    ssize_t got = read(r->fd, r->held.data + r->held.length, READ_BYTES);
    if (got < 0 && errno != EINTR && errno != EAGAIN) {
        error_errno(err, "cannot read '%s'", r->name);
        return LINE_FAILED;
    }
    r->at_end = !got;
    buf_set_length(&r->held, r->held.length + MAX(got, 0));
    return LINE_READ;
}

enum line_step line_reader_next(struct line_reader *r, struct line *line, int milliseconds,
                                struct error *err) {
    for (;;) {
        const char *text = buf_str(&r->held);
        const char *newline = memchr(text + r->scanned, '\n', r->held.length - r->scanned);
        bool last = r->at_end ? r->start < r->held.length || r->dropped : r->gives_up && r->dropped;
        if (newline || last) {
            take_line(r, line, newline ? (size_t)(newline - text) : r->held.length);
            return LINE_READ;
        }
        enum line_step step = r->at_end ? LINE_END : read_more(r, milliseconds, err);
        if (step != LINE_READ)
            return step;
    }
}

void line_reader_release(struct line_reader *reader) {
    buf_release(&reader->held);
}

bool line_is_blank(const struct line *line) {
    return !line->too_long && strspn(line->text, " \t\r") == line->length;
}
