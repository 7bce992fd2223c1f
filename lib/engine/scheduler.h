/* Decides which rows run in each step, and which pages of the KV cache they use. It is integer
 * bookkeeping: it never sees a tensor. */
#pragma once

#include <sys/queue.h>

#include "lib/model/forward.h"

/* The owner sets the first three fields, zeroes the rest, and appends each sampled token. */
struct sequence {
    int32_t *tokens;
    int count;
    int32_t *pages; /* room for the pages of the longest that the sequence can become */
    int page_count;
    int computed; /* tokens whose keys and values are cached */
    bool running;
    TAILQ_ENTRY(sequence) link;
};

struct scheduler_limits {
    int sequences, prefill_rows; /* in one step */
    int pages;
};

/* Valid until the next plan. Output i holds the logits that follow the last token of
 * `sampled[i]`. */
struct plan {
    struct step step;
    struct sequence *const *sampled;
};

struct scheduler;

/* NULL when memory runs out. */
struct scheduler *scheduler_new(const struct scheduler_limits *limits);
void scheduler_free(struct scheduler *scheduler);

/* A sequence must never need more pages than the pool has. */
void scheduler_add(struct scheduler *scheduler, struct sequence *sequence);
void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence);

/* Every running sequence that has one new token gets a row. Prompts share the prefill rows, oldest
 * first. When pages run out, the youngest sequence gives its own up and is later recomputed.
 * The plan has no rows only when there are no sequences. */
struct plan scheduler_plan(struct scheduler *scheduler);

int scheduler_free_pages(const struct scheduler *scheduler);
