/* Fits the context, the step and the KV cache to the model, the options and the memory. */
#pragma once

#include "lib/engine/runner.h"

/* Fills the runner's `limits` and `memory`, given its checked model and its `kv_format`. */
bool budget_plan(struct runner *runner, uint64_t available, struct settings *settings,
                 struct error *err);
