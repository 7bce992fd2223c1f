/* Puts freshly quantized weights in the place of a linear layer's own, to run them. */
#pragma once

#include "lib/model/linear.h"
#include "lib/quant/encoder.h"

/* Gives `linear` an empty matrix of the recipe's format. Its bias stays. */
bool stand_in_init(struct linear *linear, struct backend *b, const struct recipe *recipe,
                   const struct projection *projection, float input_peak, struct error *err);
/* Fills the outputs from `first` on with a whole member. */
void stand_in_fill(struct linear *linear, struct backend *b, const struct recipe *recipe,
                   const struct encoding *job, int first);
