#include "lib/base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "lib/base/utf8.h"

static const char *log_program = "met";
static enum log_level log_limit = LOG_WARNING;

void log_start(const char *program, enum log_level level) {
    log_program = program;
    log_limit = level;
}

bool log_shows(enum log_level level) {
    return level <= log_limit;
}

void log_line(enum log_level level, const char *format, ...) {
    static const char *const labels[] = {"error: ", "warning: ", "", ""};
    if (!log_shows(level))
        return;
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    utf8_make_printable(line);
    fprintf(stderr, "%s: %s%s\n", log_program, labels[level], line);
}
