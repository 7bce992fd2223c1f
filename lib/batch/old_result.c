#include "lib/batch/old_result.h"

#include <stdio.h>

#include "lib/api/openai.h"
#include "lib/base/util.h"

static struct outcome outcome_of(const cJSON *result) {
    const cJSON *response = json_get(result, "response");
    const cJSON *error = json_get(response ? json_get(response, "body") : result, "error");
    const char *message = cJSON_GetStringValue(json_get(error, "message"));
    struct outcome outcome = {
        .failed = cJSON_GetNumberValue(json_get(response, "status_code")) != 200,
        .timed_out = openai_timed_out(json_get(response, "body")),
    };
    if (message && str_starts_with(message, "line "))
        outcome.line = strtoull(message + strlen("line "), NULL, 10);
    return outcome;
}

struct old_result old_result_read(const struct line *line) {
    struct error ignored;
    struct old_result old = {0};
    cJSON *json = json_parse_object(line->text, line->length, SIZE_MAX, &ignored);
    const char *id = cJSON_GetStringValue(json_get(json, "id"));
    if (id && str_starts_with(id, TASK_ID_PREFIX)) {
        snprintf(old.hash, sizeof old.hash, "%s", id + strlen(TASK_ID_PREFIX));
        old.outcome = outcome_of(json);
    }
    cJSON_Delete(json);
    return old;
}

bool outcome_recall(struct outcome outcome, struct task *task, bool retry_failed) {
    if (retry_failed ? outcome.failed || outcome.timed_out
                     : outcome.failed && outcome.line != task->line)
        return false;
    task->recalled = true;
    task->failed = outcome.failed;
    if (task->failed)
        buf_printf(&task->complaint,
                   "line %zu: it failed in an earlier run; --retry-failed runs it again",
                   task->line);
    return true;
}
