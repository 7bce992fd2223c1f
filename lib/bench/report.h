/* Speed results beside the machine's ceilings, as a table or as JSON. */
#pragma once

#include "lib/bench/speed.h"

void report_header(struct buf *out);
void report_rows(struct buf *out, const struct speed_result *result);
/* One element of "results". NULL when memory runs out. */
cJSON *report_json(const struct speed_result *result);
