/* Where a checkpoint keeps one linear module's weights, and the product that they come down to. */
#pragma once

#include "lib/base/arena.h"
#include "lib/model/inventory.h"
#include "lib/model/linear.h"
#include "lib/model/quantized/declaration.h"

struct storage {
    struct scheme scheme;
    const struct tensor *codes, *scales, *zeros; /* NULL where there are none */
    float gain;                                  /* NVFP4's global scale, else 1 */
};

/* Takes the tensors that `storage->scheme` gives the module at `path`. `product` comes with its
 * matrix's shape, and gets the rest of it and its declared rounding; an order goes in `arena`. An
 * inventory without tensors stands for random weights. Faults go to the inventory. */
void storage_find(struct storage *storage, struct linear_part *part, const char *path,
                  struct inventory *inventory, struct arena *arena);

/* Whether the module at `path` has the scales of a quantized `scheme`. */
bool storage_is_present(const struct scheme *scheme, const char *path,
                        const struct inventory *inventory);

/* GPTQ and AWQ keep a column for each output, and all others a row. */
static inline bool scheme_is_transposed(const struct scheme *scheme) {
    return scheme->dialect == DIALECT_GPTQ || scheme->dialect == DIALECT_AWQ;
}

/* How many integers of the scheme fill 32 bits. */
static inline int scheme_per_word(const struct scheme *scheme) {
    return scheme->format == FORMAT_INT4 ? 8 : 4;
}

static inline bool scheme_packs_zeros(const struct scheme *scheme) {
    return scheme->dialect != DIALECT_NAIVE && scheme->block;
}

/* Scales that are bytes, b, which stand for 2^(b - 127). */
static inline bool scales_are_exponents(const struct tensor *scales) {
    return tensor_format(scales) == FORMAT_COUNT;
}

/* Outputs of one module, on their way into its matrix. */
struct slab {
    struct backend *backend;
    struct matrix *matrix;
    int first, count; /* within the module */
    int offset;       /* the matrix's output that is the module's first */
    int outputs;      /* of the module */
    struct arena scratch;
    struct error *err;
};

static inline void slab_fill(const struct slab *slab, enum plane plane, enum format format,
                             const void *values) {
    slab->backend->ops->matrix_fill(slab->backend, slab->matrix, plane, slab->offset + slab->first,
                                    slab->count, format, values);
}

/* Scratch memory. NULL sets the slab's error. */
static inline void *slab_alloc(struct slab *slab, size_t size) {
    void *bytes = arena_alloc(&slab->scratch, size);
    if (!bytes)
        error_memory(slab->err);
    return bytes;
}

/* Fills every plane of a quantized module's slab, which starts at a multiple of 16. `rows` are its
 * rows of `codes`, unless the scheme is transposed; all else is read from `tensors`. */
bool slab_unpack(struct slab *slab, const struct storage *storage, const struct tensor_set *tensors,
                 const void *rows);
/* Quantizes the slab's `rows` of a plain tensor to the format of its matrix. */
bool slab_quantize(struct slab *slab, const struct tensor *tensor, const void *rows);
