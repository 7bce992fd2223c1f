/* What a line of an earlier run's output tells the run that resumes it. */
#pragma once

#include "lib/batch/task.h"

enum { RESULT_MOST_BYTES = 1 << 30 };

struct outcome {
    bool failed, timed_out;
    size_t line; /* of the input, which a failure's message names */
};

struct old_result {
    char hash[TASK_HASH_SIZE]; /* "" if the line is no result */
    struct outcome outcome;
};

struct old_result old_result_read(const struct line *line);

/* Marks the task as `recalled` if its earlier outcome still holds. A failure holds only while its
 * request is on the line that it names. */
bool outcome_recall(struct outcome outcome, struct task *task, bool retry_failed);
