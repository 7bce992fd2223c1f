#include "lib/engine/scheduler.h"

#include <stdlib.h>

#include "lib/base/util.h"

TAILQ_HEAD(queue, sequence);

struct scheduler {
    struct scheduler_limits limits;
    struct queue running, waiting; /* oldest first */
    int running_count;

    /* Freed pages are reused before fresh ones, so that memory is touched only as far as needed. */
    int32_t *freed;
    int freed_count, fresh_from;

    struct row *rows;
    const int32_t **tables;
    int *outputs;
    struct sequence **sampled;
};

struct scheduler *scheduler_new(const struct scheduler_limits *limits) {
    struct scheduler *s = calloc(1, sizeof *s);
    if (!s)
        return NULL;
    s->limits = *limits;
    TAILQ_INIT(&s->running);
    TAILQ_INIT(&s->waiting);
    s->freed = calloc(limits->pages, sizeof *s->freed);
    s->rows = calloc(limits->sequences + limits->prefill_rows, sizeof *s->rows);
    s->tables = calloc(limits->sequences, sizeof *s->tables);
    s->outputs = calloc(limits->sequences, sizeof *s->outputs);
    s->sampled = calloc(limits->sequences, sizeof(struct sequence *));
    if (s->freed && s->rows && s->tables && s->outputs && s->sampled)
        return s;
    scheduler_free(s);
    return NULL;
}

void scheduler_free(struct scheduler *s) {
    if (!s)
        return;
    free(s->freed);
    free(s->rows);
    free(s->tables);
    free(s->outputs);
    free(s->sampled);
    free(s);
}

int scheduler_free_pages(const struct scheduler *s) {
    return s->freed_count + s->limits.pages - s->fresh_from;
}

/* Gives the sequence pages for all its tokens, if there are enough. */
static bool take_pages(struct scheduler *s, struct sequence *sequence) {
    int needed = CEIL_DIV(sequence->count, PAGE_TOKENS);
    if (needed - sequence->page_count > scheduler_free_pages(s))
        return false;
    while (sequence->page_count < needed)
        sequence->pages[sequence->page_count++] =
            s->freed_count ? s->freed[--s->freed_count] : s->fresh_from++;
    return true;
}

void scheduler_add(struct scheduler *s, struct sequence *sequence) {
    TAILQ_INSERT_TAIL(&s->waiting, sequence, link);
}

void scheduler_remove(struct scheduler *s, struct sequence *sequence) {
    struct queue *queue = sequence->running ? &s->running : &s->waiting;
    TAILQ_REMOVE(queue, sequence, link);
    s->running_count -= sequence->running;
    sequence->running = false;
    sequence->computed = 0;
    while (sequence->page_count)
        s->freed[s->freed_count++] = sequence->pages[--sequence->page_count];
}

static void grow_running(struct scheduler *s) {
    struct sequence *sequence = TAILQ_FIRST(&s->running);
    while (sequence) {
        if (take_pages(s, sequence)) {
            sequence = TAILQ_NEXT(sequence, link);
            continue;
        }
        struct sequence *youngest = TAILQ_LAST(&s->running, queue);
        scheduler_remove(s, youngest);
        TAILQ_INSERT_HEAD(&s->waiting, youngest, link);
        if (youngest == sequence)
            break;
    }
}

static void admit_waiting(struct scheduler *s) {
    while (!TAILQ_EMPTY(&s->waiting) && s->running_count < s->limits.sequences) {
        struct sequence *oldest = TAILQ_FIRST(&s->waiting);
        if (!take_pages(s, oldest))
            break;
        TAILQ_REMOVE(&s->waiting, oldest, link);
        TAILQ_INSERT_TAIL(&s->running, oldest, link);
        oldest->running = true;
        s->running_count++;
    }
}

struct plan scheduler_plan(struct scheduler *s) {
    grow_running(s);
    admit_waiting(s);
    struct step step = {.batch = {.rows = s->rows, .pages = s->tables}, .outputs = s->outputs};
    int budget = s->limits.prefill_rows, slot = 0;
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &s->running, link) {
        int rows = sequence->count - sequence->computed;
        if (rows > 1) {
            rows = MIN(rows, budget);
            budget -= rows;
        }
        for (; rows; rows--, sequence->computed++)
            s->rows[step.batch.count++] =
                (struct row){sequence->tokens[sequence->computed], sequence->computed, slot};
        if (sequence->computed == sequence->count) {
            s->sampled[step.output_count] = sequence;
            s->outputs[step.output_count++] = step.batch.count - 1;
        }
        s->tables[slot++] = sequence->pages;
    }
    return (struct plan){step, s->sampled};
}
