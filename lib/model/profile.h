/* --profile: a back end for the forward pass that times each operation of another. */
#pragma once

#include <stdio.h>

#include "kernels/ops.h"

/* `inner` outlives the result. NULL when memory runs out. */
struct backend *profile_new(struct backend *inner);
void profile_free(struct backend *profile);

/* Prints a table of what ran since the last report or reset, if anything did. */
void profile_report(struct backend *profile, FILE *stream);
void profile_reset(struct backend *profile);
