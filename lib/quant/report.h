/* Tells how a run came out. */
#pragma once

#include "lib/quant/plan.h"

/* A warning for each fallback, and a line on the errors. */
void report_log(const struct quant_plan *plan, const struct outcome *outcomes);

/* Whether --report can be written, and would replace neither `output`, which may be NULL, nor one
 * of the `inputs`, which end with NULL. */
bool report_check_path(const char *path, const char *output, const char *const *inputs,
                       struct error *err);
/* The path "-" is stdout. */
bool report_write(const char *path, const struct quant_plan *plan, const struct outcome *outcomes,
                  const struct settings *settings, struct error *err);
