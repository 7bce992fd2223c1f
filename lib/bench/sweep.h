/* Every combination of the values of some list options. The first list changes fastest. */
#pragma once

#include "lib/settings/settings.h"

enum { MOST_CASES = 1024 };

/* The number of combinations, or 0 with a usage error if it passes MOST_CASES. */
size_t sweep_count(struct settings *settings, const enum option_id *lists, size_t list_count,
                   struct error *err);
/* Sets `values[id]` for each list, to 0 for one that has no value. */
void sweep_pick(struct settings *settings, const enum option_id *lists, size_t list_count,
                size_t index, double values[OPTION_COUNT]);
