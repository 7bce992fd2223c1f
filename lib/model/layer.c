#include "lib/model/layer.h"

static const struct block_norms *norms_of(const struct layer *layer, enum half half) {
    return half == HALF_MIXER ? &layer->mixer_norms : &layer->ffn_norms;
}

void layer_enter(struct workspace *w, const struct layer *layer, enum half half) {
    w->b->ops->norm(w->b, &w->y, &w->x, &norms_of(layer, half)->before, w->description->norm_eps,
                    w->batch.count);
}

void layer_expand(struct workspace *w, const struct layer *layer, int index, enum half half) {
    if (half == HALF_FFN) {
        ffn_expand(w, &layer->ffn, index);
        return;
    }
    attention_remember(w, &layer->attention, index);
    attention_mix(w, &layer->attention, index);
}

void layer_project(struct workspace *w, const struct layer *layer, enum half half) {
    apply_linear(w, &w->y, layer_inner(w, half),
                 half == HALF_MIXER ? &layer->attention.out : &layer->ffn.down);
}

void layer_leave(struct workspace *w, const struct layer *layer, enum half half) {
    const struct buffer *norm = buffer_if_present(&norms_of(layer, half)->after);
    if (norm)
        w->b->ops->norm(w->b, &w->y, &w->y, norm, w->description->norm_eps, w->batch.count);
    w->b->ops->add(w->b, &w->x, &w->y, w->batch.count);
}
