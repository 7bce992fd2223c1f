#include "lib/model/kv_online.h"

#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/model/kv_scales.h"

struct kv_online {
    struct forward *forward;
    struct kv_cache *narrow;
    int wanted, seen; /* tokens */
    double headroom;
    bool *touched; /* [pages] */
    float *table;
    struct kv_range ranges[][KV_SIDES];
};

static void watch_layer(void *context, struct workspace *w, int layer) {
    struct kv_online *online = context;
    kv_observe(online->ranges[layer], w);
}

/* Idle pages move too, since the prefix cache may hand them out again. */
static void freeze(struct kv_online *online, struct workspace *w) {
    const struct description *d = w->description;
    log_info("the FP8 cache's scales are frozen after %d tokens", online->seen);
    for (int layer = 0; layer < d->layer_count; layer++) {
        float scales[KV_SIDES];
        for (enum kv_side side = 0; side < KV_SIDES; side++) {
            scales[side] = kv_scale_for(online->ranges[layer][side].peak, online->headroom);
            kv_scales_set(online->table, d, layer, side, scales[side]);
        }
        log_debug("layer %d: k_scale %.9g, v_scale %.9g", layer, scales[KV_KEYS],
                  scales[KV_VALUES]);
    }
    w->b->ops->cache_scale(w->b, online->narrow, online->table);
    for (int32_t page = 0; page < online->narrow->shape.pages; page++)
        if (online->touched[page])
            w->b->ops->cache_move(w->b, online->narrow, w->cache, page);
    w->cache = online->narrow;
    forward_watch(online->forward, NULL);
}

static void watch_step(void *context, struct workspace *w, const struct step *step) {
    struct kv_online *online = context;
    const struct batch *batch = &step->batch;
    for (const struct row *row = batch->rows; row < batch->rows + batch->count; row++)
        online->touched[batch->pages[row->sequence][row->position / PAGE_TOKENS]] = true;
    online->seen += batch->count;
    if (online->seen >= online->wanted)
        freeze(online, w);
}

struct kv_online *kv_online_new(struct forward *forward, int tokens, double headroom,
                                struct error *err) {
    struct workspace *w = forward_workspace(forward);
    struct kv_shape shape = w->cache->shape;
    shape.format = FORMAT_F16;
    struct kv_cache *wide = w->b->ops->cache_new(w->b, &shape);
    struct kv_online *online = calloc(1, sizeof *online + shape.layers * sizeof *online->ranges);
    if (online)
        *online = (struct kv_online){
            .forward = forward,
            .narrow = w->cache,
            .wanted = tokens,
            .headroom = headroom,
            .touched = calloc(shape.pages, sizeof *online->touched),
            .table = calloc(kv_scales_count(w->description), sizeof *online->table),
        };
    if (!wide || !online || !online->touched || !online->table) {
        kv_online_free(online);
        error_fail(err, "out of memory for learning the KV cache's scales; lower --kv-cache-mb");
        return NULL;
    }
    w->cache = wide;
    forward_watch(forward, &(struct forward_watcher){watch_layer, watch_step, online});
    return online;
}

void kv_online_free(struct kv_online *online) {
    if (!online)
        return;
    free(online->touched);
    free(online->table);
    free(online);
}
