/* The model that another is scored against. It runs as its checkpoint declares. */
#pragma once

#include "lib/engine/runner.h"

/* Zero it before use. Releasing is safe at any stage. */
struct reference {
    struct settings settings;
    struct source *source;
    struct runner runner;
};

/* Plans the model `name`, beside the planned `runner` of `source`. It takes from `settings` only
 * how to load and compute, reads no MODEL.toml, and has an f32 cache unless it declares another.
 * Token ids must mean the same to both models. */
bool reference_plan(struct reference *reference, const char *name, const struct runner *runner,
                    struct source *source, const struct settings *settings, struct error *err);
void reference_release(struct reference *reference);
