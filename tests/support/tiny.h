/* The tiny checkpoints that the build writes. */
#pragma once

#include <stdio.h>

#include "lib/base/util.h"

/* Valid until the next call. */
static inline const char *tiny_model(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/tests/tiny/%s", env_or("MET_TEST_BUILD", "build"), name);
    return path;
}
