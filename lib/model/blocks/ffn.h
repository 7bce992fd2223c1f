/* The gated feed-forward block: y = down(activation(gate(y)) * up(y)). */
#pragma once

#include "lib/model/blocks/workspace.h"

struct ffn_weights {
    struct linear gate_up, down;
};

void ffn_bind(struct binding *binding, struct ffn_weights *weights, int layer);
/* Reads `y` and writes `gated`, the input of `down`. */
void ffn_expand(struct workspace *w, const struct ffn_weights *weights, int layer);
