/* The lines of a file or pipe, each as soon as it is whole, in memory bounded by the longest. */
#pragma once

#include <stdint.h>

#include "lib/base/buf.h"

/* Set the first group of fields, and zero the rest. `held` may start with bytes already read. */
struct line_reader {
    int fd;
    const char *name; /* for messages */
    size_t limit;     /* bytes in a line */
    bool gives_up;    /* on a line that is too long, without looking for its end; read no further */

    size_t number;   /* of the latest line, from 1 */
    uint64_t offset; /* the bytes that the lines so far took, from where reading began */
    struct buf held;
    size_t start, scanned; /* within `held` */
    uint64_t dropped;      /* of a line that is too long */
    bool at_end;
};

/* Valid until the next read. It has lost its LF or CRLF and a leading BOM, and ends with a NUL. */
struct line {
    const char *text;
    size_t length;
    bool too_long; /* its text is left out */
    bool ended;    /* by a newline, which only the last line can lack */
};

enum line_step { LINE_READ, LINE_PENDING, LINE_END, LINE_FAILED };

/* Gives LINE_PENDING if the input stays silent for `milliseconds`; -1 waits for ever. */
enum line_step line_reader_next(struct line_reader *reader, struct line *line, int milliseconds,
                                struct error *err);
/* Leaves the descriptor open. */
void line_reader_release(struct line_reader *reader);

bool line_is_blank(const struct line *line);
