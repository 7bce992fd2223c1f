/* The state of one compilation or one render.
 *
 * Everything it allocates lies in one arena, so a failure has nothing to undo: jinja_fail jumps
 * straight back to jinja_compile or jinja_render. Any function that takes a run may fail so. */
#pragma once

#include <setjmp.h>
#include <stdint.h>

#include "lib/base/arena.h"
#include "lib/text/jinja/jinja.h"

struct run {
    jmp_buf failure;
    struct error *err;
    int line; /* of the template, for messages */
    bool compiling;

    struct arena arena;
    size_t memory_limit, steps, step_limit;
    int depth;
    /* Counts the stores of new memory into older objects. A loop iteration that makes none leaves
     * only garbage behind, which is freed at once. */
    size_t escapes;

    struct dict *variables;
    time_t now;
};

_Noreturn void jinja_fail(struct run *run, const char *format, ...) PRINTF_LIKE(2);
/* For what Jinja can do and this engine cannot. */
#define jinja_refuse(run, what, ...) jinja_fail(run, what " is not supported", ##__VA_ARGS__)

/* Uninitialized memory that lives as long as the run. */
void *jinja_alloc(struct run *run, size_t size);

static inline void run_steps(struct run *run, size_t steps) {
    run->steps += steps;
    if (run->steps > run->step_limit)
        jinja_fail(run, "the template takes more than the limit of %zu steps", run->step_limit);
}

/* Pays for reading or copying text. */
static inline void run_scan(struct run *run, size_t bytes) {
    run_steps(run, 1 + bytes / JINJA_STEP_BYTES);
}

/* These two surround each level of a recursion. */
static inline void run_enter(struct run *run) {
    run_steps(run, 1);
    if (++run->depth > JINJA_MAX_DEPTH)
        jinja_fail(run, "calls or values nest deeper than the limit of %d", JINJA_MAX_DEPTH);
}

static inline void run_leave(struct run *run) {
    run->depth--;
}
