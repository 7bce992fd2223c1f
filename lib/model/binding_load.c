/* Fills the bound weights, from a checkpoint or with random values. */
#include <stdlib.h>

#include "lib/base/util.h"
#include "lib/model/binding.h"

/* Back ends pack this many outputs together, and are fastest when a piece holds whole groups. */
enum { OUTPUT_GROUP = 16 };

static size_t bytes_per_output(const struct bond *bond) {
    return formats[bond->format].size * (bond->matrix ? bond->matrix->inputs : 1);
}

static int outputs_per_piece(const struct bond *bond) {
    return (int)MAX(LOAD_PIECE_BYTES / bytes_per_output(bond) / OUTPUT_GROUP, 1) * OUTPUT_GROUP;
}

/* Stores `count` of the bond's outputs, from its output `first`. */
static void fill(struct backend *b, const struct bond *bond, int first, int count,
                 const void *data) {
    if (bond->matrix) {
        b->ops->matrix_fill(b, bond->matrix, PLANE_CODES, bond->first + first, count, bond->format,
                            data);
        return;
    }
    float values[256];
    for (int done = 0, batch; done < count; done += batch) {
        batch = MIN(count - done, (int)COUNT_OF(values));
        for (int i = 0; i < batch; i++)
            values[i] = bond->offset + format_get(bond->format, data, done + i);
        b->ops->buffer_fill(b, bond->vector, bond->first + first + done, batch, values);
    }
}

static void consume(const struct load_piece *piece, const void *data, void *backend) {
    const struct bond *bond = piece->target;
    size_t unit = bytes_per_output(bond);
    fill(backend, bond, (int)(piece->offset / unit), (int)(piece->bytes / unit), data);
}

static bool load_tensors(struct binding *binding, const struct tensor_set *tensors,
                         struct backend *b, const struct load_options *options, struct error *err) {
    struct bond *end = binding->bonds + binding->count;
    size_t count = 0;
    for (const struct bond *bond = binding->bonds; bond < end; bond++)
        count += CEIL_DIV(bond->count, outputs_per_piece(bond));
    struct load_piece *pieces = calloc(count + 1, sizeof *pieces), *next = pieces;
    if (!pieces)
        return error_memory(err);
    for (struct bond *bond = binding->bonds; bond < end; bond++) {
        size_t unit = bytes_per_output(bond);
        for (int first = 0, step = outputs_per_piece(bond); first < bond->count; first += step)
            *next++ = (struct load_piece){bond->tensor, first * unit,
                                          MIN(step, bond->count - first) * unit, bond};
    }
    bool ok = loader_run(tensors, pieces, count, options, consume, b, err);
    free(pieces);
    return ok;
}

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return *state >> 33;
}

/* Each piece is a random window into one pool of values of the size that training leaves. */
static bool load_random(struct binding *binding, struct backend *b, struct error *err) {
    enum { WINDOWS = 1 << 20 };
    size_t largest = 0;
    for (size_t i = 0; i < binding->count; i++) {
        const struct bond *bond = &binding->bonds[i];
        largest = MAX(largest, bytes_per_output(bond) * outputs_per_piece(bond));
    }
    size_t size = WINDOWS + largest / sizeof(uint16_t);
    uint16_t *pool = malloc(size * sizeof *pool);
    if (!pool)
        return error_memory(err);
    uint64_t state = 1;
    for (size_t i = 0; i < size; i++)
        pool[i] = bf16_encode(0.035f * ((float)next_random(&state) * 0x1p-30f - 1));
    for (size_t i = 0; i < binding->count; i++) {
        struct bond bond = binding->bonds[i];
        bond.offset = 1;
        for (int first = 0, step = outputs_per_piece(&bond); first < bond.count; first += step)
            fill(b, &bond, first, MIN(step, bond.count - first),
                 pool + next_random(&state) % WINDOWS);
    }
    free(pool);
    return true;
}

static bool load_all(struct binding *binding, const struct tensor_set *tensors,
                     struct backend *backend, const struct load_options *options,
                     struct error *err) {
    for (const struct bond *bond = binding->bonds; bond < binding->bonds + binding->count; bond++)
        if (!bond->first && !(bond->matrix ? backend->ops->matrix_init(backend, bond->matrix)
                                           : backend->ops->buffer_init(backend, bond->vector)))
            return error_memory(err);
    return tensors ? load_tensors(binding, tensors, backend, options, err)
                   : load_random(binding, backend, err);
}

bool binding_load_layer(struct binding *binding, int layer, const struct tensor_set *tensors,
                        struct backend *backend, const struct load_options *options,
                        struct error *err) {
    struct binding part = *binding;
    while (part.count && layer != ALL_LAYERS && part.bonds->layer != layer)
        part.bonds++, part.count--;
    while (part.count && layer != ALL_LAYERS && part.bonds[part.count - 1].layer != layer)
        part.count--;
    return load_all(&part, tensors, backend, options, err);
}

bool binding_load(struct binding *binding, const struct tensor_set *tensors,
                  struct backend *backend, const struct load_options *options, struct error *err) {
    return binding_load_layer(binding, ALL_LAYERS, tensors, backend, options, err);
}
