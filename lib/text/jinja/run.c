#include "lib/text/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>

void jinja_fail(struct run *run, const char *format, ...) {
    char message[sizeof run->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_set(run->err, ERROR_FAILED, 0, "line %d: %s", run->line, message);
    longjmp(run->failure, 1);
}

void *jinja_alloc(struct run *run, size_t size) {
    if (run->arena.total + size > run->memory_limit)
        jinja_fail(run, "the template needs more than the limit of %zu MiB of memory",
                   run->memory_limit >> 20);
    void *memory = arena_alloc(&run->arena, size);
    if (!memory)
        jinja_fail(run, "out of memory");
    return memory;
}
