/* --baseline: an earlier run's JSON, which no result may fall behind. */
#pragma once

#include "lib/bench/result.h"
#include "lib/settings/settings.h"

/* Without --baseline it is empty, passes every check and finds nothing. */
struct baseline {
    const struct schema *schema;
    const char *path;
    cJSON *document;
    double tolerance; /* percent */
    bool any_model;
};

/* Refuses a file that lacks one of the planned `cases`. Release the baseline even if this fails. */
bool baseline_read(struct baseline *baseline, const struct schema *schema, const cJSON *cases,
                   struct settings *settings, struct error *err);
void baseline_release(struct baseline *baseline);

/* Refuses a baseline of another model than the run's JSON `settings` name, if they name one. */
bool baseline_check_model(const struct baseline *baseline, const cJSON *settings,
                          struct error *err);
/* The earlier result of the same case, or NULL. */
const cJSON *baseline_find(const struct baseline *baseline, const cJSON *result);
/* Logs how each figure has changed, and counts the regressions. */
int baseline_judge(const struct baseline *baseline, const cJSON *result, const char *label);
