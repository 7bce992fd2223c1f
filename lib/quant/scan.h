/* A first pass over the weights, so that a bad one stops the run before anything is written. */
#pragma once

#include "lib/quant/plan.h"

/* Refuses NaN and infinity in any tensor that the model uses, sets each projection's peak, and
 * gives a hash of all those tensors. */
bool scan_weights(struct quant_plan *plan, uint64_t *hash, struct error *err);
