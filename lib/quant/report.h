/* Tells how a run came out. */
#pragma once

#include "lib/quant/plan.h"

/* A warning for each fallback, and a line on the errors. */
void report_log(const struct quant_plan *plan, const struct outcome *outcomes);

/* The path "-" is stdout. */
bool report_write(const char *path, const struct quant_plan *plan, const struct outcome *outcomes,
                  const struct settings *settings, struct error *err);
