#include "lib/batch/pipeline.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "lib/base/util.h"

enum {
    /* One long answer holds up the output. The others can run this far ahead of it, per worker. */
    WINDOW_PER_WORKER = 64,
    WINDOW_BYTES = 256 << 20,
    STACK_BYTES = 8 << 20,
};

struct pipeline {
    struct pipeline_stages stages;
    int stop[2]; /* a pipe, which is closed to tell the workers */
    pthread_t *threads;
    int most_workers;
    size_t window;

    pthread_mutex_t mutex; /* for all that follows */
    pthread_cond_t work_came, room_came;
    int workers;
    int unanswered;          /* tasks that need a worker, or have one */
    size_t head, next, tail; /* counts of the tasks delivered, taken or passed over, and added */
    size_t bytes;
    double next_tick; /* on clock_seconds */
    bool stopping;
    struct error error;
    struct task *ring[];
};

static void stop(struct pipeline *p) {
    if (!p->stopping)
        close(p->stop[1]);
    p->stopping = true;
    pthread_cond_broadcast(&p->work_came);
    pthread_cond_signal(&p->room_came);
}

static void fail(struct pipeline *p, const struct error *err) {
    if (!p->stopping)
        p->error = *err;
    stop(p);
}

static void weigh(struct pipeline *p, struct task *task) {
    p->bytes -= task->weight;
    p->bytes += task->weight = task->body.length + task->result.length;
}

static void deliver_done(struct pipeline *p) {
    while (!p->stopping && p->head < p->tail && p->ring[p->head % p->window]->done) {
        struct task *task = p->ring[p->head++ % p->window];
        struct error err;
        if (!p->stages.deliver(p->stages.context, task, &err))
            fail(p, &err);
        p->bytes -= task->weight;
        task_free(task);
    }
    p->next = MAX(p->next, p->head);
}

static struct task *take(struct pipeline *p) {
    while (!p->stopping) {
        if (p->next == p->tail)
            pthread_cond_wait(&p->work_came, &p->mutex);
        else if (!p->ring[p->next++ % p->window]->done)
            return p->ring[(p->next - 1) % p->window];
    }
    return NULL;
}

static void *worker_main(void *argument) {
    struct pipeline *p = argument;
    void *own = NULL;
    pthread_mutex_lock(&p->mutex);
    for (struct task *task; (task = take(p));) {
        struct error err;
        pthread_mutex_unlock(&p->mutex);
        bool ok = p->stages.answer(p->stages.context, &own, task, p->stop[0], &err);
        pthread_mutex_lock(&p->mutex);
        if (!ok)
            fail(p, &err);
        task->done = true;
        p->unanswered--;
        weigh(p, task);
        deliver_done(p);
        pthread_cond_signal(&p->room_came);
    }
    pthread_mutex_unlock(&p->mutex);
    p->stages.free_own(own);
    return NULL;
}

static void add_worker(struct pipeline *p) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    errno = pthread_create(&p->threads[p->workers], &attributes, worker_main, p);
    struct error err;
    if (!errno)
        p->workers++;
    else if (p->workers)
        p->most_workers = p->workers;
    else
        fail(p, error_set(&err, ERROR_FAILED, errno, "cannot start a thread"));
    pthread_attr_destroy(&attributes);
}

struct pipeline *pipeline_new(const struct pipeline_stages *stages, int workers,
                              struct error *err) {
    size_t window = (size_t)workers * WINDOW_PER_WORKER;
    struct pipeline *p = calloc(1, sizeof *p + window * sizeof(struct task *));
    pthread_t *threads = calloc(workers, sizeof *threads);
    int stop[2];
    if (p && threads ? !pipe2(stop, O_CLOEXEC) || error_errno(err, "cannot make a pipe")
                     : error_memory(err)) {
        *p = (struct pipeline){*stages,
                               {stop[0], stop[1]},
                               threads,
                               workers,
                               window,
                               .mutex = PTHREAD_MUTEX_INITIALIZER,
                               .work_came = PTHREAD_COND_INITIALIZER,
                               .room_came = PTHREAD_COND_INITIALIZER};
        return p;
    }
    free(threads);
    free(p);
    return NULL;
}

void pipeline_free(struct pipeline *p) {
    if (!p)
        return;
    pthread_mutex_lock(&p->mutex);
    stop(p);
    pthread_mutex_unlock(&p->mutex);
    for (int i = 0; i < p->workers; i++)
        pthread_join(p->threads[i], NULL);
    for (; p->head < p->tail; p->head++)
        task_free(p->ring[p->head % p->window]);
    close(p->stop[0]);
    free(p->threads);
    free(p);
}

/* Answers behind a long one end waits without being delivered, so ticks go by the clock. */
static void wait_for_change(struct pipeline *p) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += PIPELINE_TICK_MILLISECONDS * 1000000L;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_clockwait(&p->room_came, &p->mutex, CLOCK_MONOTONIC, &until);
    double now = clock_seconds();
    if (now < p->next_tick)
        return;
    p->next_tick = now + PIPELINE_TICK_MILLISECONDS * 1e-3;
    p->stages.tick(p->stages.context);
}

static bool unlock_and_report(struct pipeline *p, struct error *err) {
    bool ok = !p->stopping;
    if (!ok)
        *err = p->error;
    pthread_mutex_unlock(&p->mutex);
    return ok;
}

static bool is_full(const struct pipeline *p) {
    return p->tail - p->head == p->window || p->unanswered >= 2 * p->most_workers ||
           p->bytes > WINDOW_BYTES;
}

bool pipeline_add(struct pipeline *p, struct task *task, struct error *err) {
    pthread_mutex_lock(&p->mutex);
    while (!p->stopping && is_full(p))
        wait_for_change(p);
    if (p->stopping) {
        task_free(task);
        return unlock_and_report(p, err);
    }
    p->ring[p->tail++ % p->window] = task;
    weigh(p, task);
    if (task->done) {
        deliver_done(p);
    } else {
        if (++p->unanswered > p->workers && p->workers < p->most_workers)
            add_worker(p);
        pthread_cond_signal(&p->work_came);
    }
    return unlock_and_report(p, err);
}

bool pipeline_tick(struct pipeline *p, struct error *err) {
    pthread_mutex_lock(&p->mutex);
    p->stages.tick(p->stages.context);
    return unlock_and_report(p, err);
}

bool pipeline_drain(struct pipeline *p, struct error *err) {
    pthread_mutex_lock(&p->mutex);
    while (!p->stopping && p->head < p->tail)
        wait_for_change(p);
    return unlock_and_report(p, err);
}
