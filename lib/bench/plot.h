/* --plot: an SVG with a bar chart per figure, and in each a bar per case. */
#pragma once

#include "lib/bench/baseline.h"

/* Refuses, before anything is measured, a path that could not take the plot. */
bool plot_check(const char *path, struct error *err);
/* `document` is the run's JSON. The baseline may be empty, but gives the schema. */
bool plot_write(const char *path, const char *mode, const cJSON *document,
                const struct baseline *baseline, struct error *err);
