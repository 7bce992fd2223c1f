/* Fills the bound weights, from a checkpoint or with random values. */
#include <stdatomic.h>

#include "lib/base/util.h"
#include "lib/model/binding.h"

enum {
    OUTPUT_GROUP = 16,     /* back ends pack this many together, and like pieces of whole groups */
    STRIP_BYTES = 4 << 20, /* of a transposed tensor, which takes a read for each of its rows */
    RANDOM_WINDOWS = 1 << 20,
};

struct loading {
    struct backend *backend;
    const struct tensor_set *tensors;
    const struct bond *begin, *end;
    atomic_bool failed;
    struct error failure; /* the first of any thread */
};

static int outputs_within(size_t bytes, size_t bytes_per_output) {
    return (int)MAX(bytes / bytes_per_output / OUTPUT_GROUP, 1) * OUTPUT_GROUP;
}

static size_t bytes_per_output(const struct bond *bond) {
    return bond->tensor->bytes / bond->count;
}

static int outputs_per_piece(const struct bond *bond) {
    bool strips = scheme_is_transposed(&bond->storage.scheme);
    return outputs_within(strips ? STRIP_BYTES : LOAD_PIECE_BYTES, bytes_per_output(bond));
}

/* At most `most` of the bond's outputs, from its output `first`. */
static struct slab slab_of(struct backend *b, const struct bond *bond, int first, int most) {
    return (struct slab){b,
                         bond->matrix,
                         first,
                         MIN(most, bond->count - first),
                         bond->first - (bond->matrix ? bond->matrix->first : 0),
                         .outputs = bond->count};
}

static void fill_vector(const struct slab *slab, const struct bond *bond, float offset,
                        const void *data) {
    float values[256];
    for (int done = 0, batch; done < slab->count; done += batch) {
        batch = MIN(slab->count - done, (int)COUNT_OF(values));
        for (int i = 0; i < batch; i++)
            values[i] = offset + format_get(bond->format, data, done + i);
        slab->backend->ops->buffer_fill(slab->backend, bond->vector,
                                        slab->offset + slab->first + done, batch, values);
    }
}

static void consume(const struct load_piece *piece, const void *data, void *context) {
    struct loading *loading = context;
    const struct bond *bond = piece->target;
    struct error err;
    struct slab slab =
        slab_of(loading->backend, bond, (int)(piece->offset / bytes_per_output(bond)),
                outputs_per_piece(bond));
    slab.err = &err;
    bool ok = true;
    if (loading->failed)
        return;
    if (bond->vector)
        fill_vector(&slab, bond, bond->offset, data);
    else if (bond->storage.scheme.dialect != DIALECT_PLAIN)
        ok = slab_unpack(&slab, &bond->storage, loading->tensors, data);
    else if ((int)bond->matrix->format >= PLAIN_FORMATS)
        ok = slab_quantize(&slab, bond->tensor, data);
    else
        slab_fill(&slab, PLANE_CODES, bond->format, data);
    arena_release(&slab.scratch);
    if (!ok && !atomic_exchange(&loading->failed, true))
        loading->failure = err;
}

/* A strip of a transposed tensor is no range of bytes. Its piece is empty, and only orders it. */
static struct load_piece piece_of(const struct bond *bond, int first) {
    size_t unit = bytes_per_output(bond), count = MIN(outputs_per_piece(bond), bond->count - first);
    return (struct load_piece){bond->tensor, first * unit,
                               scheme_is_transposed(&bond->storage.scheme) ? 0 : count * unit,
                               (void *)bond};
}

static bool load_tensors(struct loading *loading, const struct load_options *options,
                         struct error *err) {
    size_t count = 0;
    for (const struct bond *bond = loading->begin; bond < loading->end; bond++)
        count += CEIL_DIV(bond->count, outputs_per_piece(bond));
    struct load_piece *pieces = calloc(count + 1, sizeof *pieces), *next = pieces;
    if (!pieces)
        return error_memory(err);
    for (const struct bond *bond = loading->begin; bond < loading->end; bond++)
        for (int first = 0; first < bond->count; first += outputs_per_piece(bond))
            *next++ = piece_of(bond, first);
    bool ok = loader_run(loading->tensors, pieces, count, options, consume, loading, err);
    free(pieces);
    if (ok && loading->failed)
        *err = loading->failure;
    return ok && !loading->failed;
}

/* Random weights have the size that training leaves. */
static const float random_peak = 0.035f;

/* Each slab is a random window into one pool of values per format. */
struct pools {
    uint64_t state;
    size_t slab_bytes; /* the largest */
    char *of[FORMAT_COUNT];
};

static uint64_t next_random(struct pools *pools) {
    pools->state = pools->state * 6364136223846793005 + 1442695040888963407;
    return pools->state >> 33;
}

static const void *random_window(struct pools *pools, enum format format) {
    size_t unit = format_bytes(format, 8),
           count = RANDOM_WINDOWS + CEIL_DIV(pools->slab_bytes, unit) * 8;
    float peak = (int)format < PLAIN_FORMATS ? random_peak : formats[format].grid.highest;
    if (!pools->of[format] && (pools->of[format] = calloc(count / 8, unit)))
        for (size_t i = 0; i < count; i++)
            format_set(format, pools->of[format], i,
                       peak * ((float)next_random(pools) * 0x1p-30f - 1));
    return pools->of[format] ? pools->of[format] + next_random(pools) % (RANDOM_WINDOWS / 8) * unit
                             : NULL;
}

/* Gives the slab's plane, of `width` values per output, one value throughout. */
static bool fill_constant(struct slab *slab, enum plane plane, enum format format, size_t width,
                          float value) {
    size_t size = formats[format].size, bytes = slab->count * width * size;
    char *values = slab_alloc(slab, bytes);
    if (!values)
        return false;
    format_set(format, values, 0, value);
    for (size_t done = size; done < bytes; done *= 2)
        memcpy(values + done, values, MIN(done, bytes - done));
    slab_fill(slab, plane, format, values);
    return true;
}

static bool fill_random(struct slab *slab, const struct bond *bond, struct pools *pools) {
    const struct matrix *matrix = bond->matrix;
    enum format format = matrix ? matrix->format : FORMAT_BF16;
    const void *window = random_window(pools, format);
    if (!window)
        return error_memory(slab->err);
    if (!matrix) {
        fill_vector(slab, bond, 1, window);
        return true;
    }
    slab_fill(slab, PLANE_CODES, format, window);
    size_t groups = matrix_groups(matrix);
    return (int)format < PLAIN_FORMATS ||
           (fill_constant(slab, PLANE_GAINS, FORMAT_F32, 1,
                          random_peak / formats[format].grid.highest) &&
            (!groups || fill_constant(slab, PLANE_SCALES, matrix->scale_format, groups, 1)) &&
            (!matrix->has_zeros || fill_constant(slab, PLANE_ZEROS, FORMAT_INT8, groups, 0)));
}

static size_t random_row_bytes(const struct bond *bond) {
    return bond->matrix ? format_bytes(bond->matrix->format, bond->inputs) : sizeof(uint16_t);
}

static bool load_random(const struct loading *loading, struct error *err) {
    struct pools pools = {.state = 1, .slab_bytes = LOAD_PIECE_BYTES};
    for (const struct bond *bond = loading->begin; bond < loading->end; bond++)
        pools.slab_bytes = MAX(pools.slab_bytes, OUTPUT_GROUP * random_row_bytes(bond));
    bool ok = true;
    for (const struct bond *bond = loading->begin; bond < loading->end; bond++) {
        int step = outputs_within(LOAD_PIECE_BYTES, random_row_bytes(bond));
        for (int first = 0; ok && first < bond->count; first += step) {
            struct slab slab = slab_of(loading->backend, bond, first, step);
            slab.err = err;
            ok = fill_random(&slab, bond, &pools);
            arena_release(&slab.scratch);
        }
    }
    for (int format = 0; format < FORMAT_COUNT; format++)
        free(pools.of[format]);
    return ok;
}

static bool allocate(struct backend *b, const struct bond *bond) {
    if (bond->vector)
        return bond->first || b->ops->buffer_init(b, bond->vector);
    return bond->first != bond->matrix->first || b->ops->matrix_init(b, bond->matrix);
}

bool binding_load_layer(struct binding *binding, int layer, const struct tensor_set *tensors,
                        struct backend *backend, const struct load_options *options,
                        struct error *err) {
    struct loading loading = {backend, tensors, binding->bonds,
                              .end = binding->bonds + binding->count};
    while (layer != ALL_LAYERS && loading.begin < loading.end && loading.begin->layer != layer)
        loading.begin++;
    while (layer != ALL_LAYERS && loading.begin < loading.end && loading.end[-1].layer != layer)
        loading.end--;
    for (const struct bond *bond = loading.begin; bond < loading.end; bond++)
        if (!allocate(backend, bond))
            return error_memory(err);
    return tensors ? load_tensors(&loading, options, err) : load_random(&loading, err);
}

bool binding_load(struct binding *binding, const struct tensor_set *tensors,
                  struct backend *backend, const struct load_options *options, struct error *err) {
    return binding_load_layer(binding, ALL_LAYERS, tensors, backend, options, err);
}
