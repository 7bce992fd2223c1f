/* --require: conditions such as "p99_ttft_ms<=500", which every result must meet. */
#pragma once

#include "lib/bench/result.h"
#include "lib/settings/settings.h"

/* Refuses a condition that is malformed, or whose key is no figure of the planned `result`. */
bool require_check(const struct setting *conditions, const cJSON *result, struct error *err);
/* Logs each of those conditions that `result` misses, and counts them. */
int require_judge(const struct setting *conditions, const cJSON *result, const char *label);
