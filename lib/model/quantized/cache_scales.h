/* The scales of an FP8 KV cache, as checkpoints store them. */
#pragma once

#include "lib/model/binding.h"

/* Takes them from the inventory, which gets any fault. Returns [layers][keys, values][kv_heads] for
 * the caller to free, with 1 for each that is missing, or NULL if all are. */
float *cache_scales_read(const struct binding *binding, struct inventory *inventory);
