/* met-gen --lines and --batch: a stream of requests in, their results out in the same order. */
#pragma once

#include "lib/settings/settings.h"

/* `heartbeat` is called now and then while results are due on stdout. A dry run checks every line,
 * writes nothing, and leaves its report in `*plan`. Failed lines end in ERROR_MISSED. */
bool batch_run(struct settings *settings, void (*heartbeat)(void), cJSON **plan, struct error *err);
