/* A layer is two halves of one shape, each run in four stages:
 *
 *     y = norm(x);  inner = block(first(y));  y = last(inner);  x += y
 *
 * The forward pass runs them in a row. A quantizer stops between them to see each projection's
 * inputs and outputs. */
#pragma once

#include "lib/model/model.h"

enum half { HALF_MIXER, HALF_FFN, HALVES };

void layer_enter(struct workspace *w, const struct layer *layer, enum half half);
void layer_expand(struct workspace *w, const struct layer *layer, int index, enum half half);
void layer_project(struct workspace *w, const struct layer *layer, enum half half);
/* Norms `y` before adding it, if the half has such a norm. */
void layer_leave(struct workspace *w, const struct layer *layer, enum half half);

static inline struct buffer *layer_inner(struct workspace *w, enum half half) {
    return half == HALF_MIXER ? &w->mixed : &w->gated;
}

static inline struct linear *layer_first(struct layer *layer, enum half half) {
    return half == HALF_MIXER ? &layer->attention.qkv : &layer->ffn.gate_up;
}

static inline struct linear *layer_last(struct layer *layer, enum half half) {
    return half == HALF_MIXER ? &layer->attention.out : &layer->ffn.down;
}
