/* The two ways to write a plan's quantized tensors. Both fill an outcome for each projection. */
#pragma once

#include "lib/quant/journal.h"
#include "lib/quant/plan.h"

/* Without data, a few rows at a time. */
bool convert_rows(const struct quant_plan *plan, struct writer *writer, struct outcome *outcomes,
                  struct error *err);
/* With data, a layer at a time, from where `journal` left off. */
bool convert_layers(const struct quant_plan *plan, struct writer *writer, struct journal *journal,
                    struct outcome *outcomes, struct error *err);

/* About the most memory that the plan's way takes. */
uint64_t convert_bytes(const struct quant_plan *plan);
