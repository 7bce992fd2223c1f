/* Answers tasks on several threads, and hands them on in the order in which they came. Memory is
 * bounded: adding waits while too many tasks, or too many bytes, are under way or wait their turn.
 */
#pragma once

#include "lib/batch/task.h"

struct pipeline_stages {
    /* Fills the task's result, on any thread. `*own` is that thread's, and starts as NULL. It
     * should give up once the descriptor `stop` hangs up. Returning false ends the run. */
    bool (*answer)(void *context, void **own, struct task *task, int stop, struct error *err);
    void (*free_own)(void *own);
    /* Gets each task in order, as soon as it can. Never two at once, nor together with `tick`. */
    bool (*deliver)(void *context, const struct task *task, struct error *err);
    /* Called now and then while the caller waits. */
    void (*tick)(void *context);
    void *context;
};

enum { PIPELINE_TICK_MILLISECONDS = 100 };

struct pipeline;

/* Threads are started as they are needed, up to `workers`. */
struct pipeline *pipeline_new(const struct pipeline_stages *stages, int workers, struct error *err);
/* Abandons what is unfinished. */
void pipeline_free(struct pipeline *pipeline);

/* These fail once a stage has. The first takes the task over; one that is `done` is only delivered.
 */
bool pipeline_add(struct pipeline *pipeline, struct task *task, struct error *err);
bool pipeline_tick(struct pipeline *pipeline, struct error *err);
bool pipeline_drain(struct pipeline *pipeline, struct error *err);
