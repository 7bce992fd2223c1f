/* Ties a checkpoint's tensors to the weights that the blocks ask for.
 *
 * Blocks first state what they need. The list is then checked against a checkpoint and loaded from
 * it, or filled with random values. */
#pragma once

#include "lib/model/family.h"
#include "lib/store/loader.h"

/* out = in * matrix^T + bias. `bias.width` is 0 where there is none. */
struct linear {
    struct matrix matrix;
    struct buffer bias;
};

static inline const struct buffer *buffer_if_present(const struct buffer *buffer) {
    return buffer->width ? buffer : NULL;
}

/* One tensor, and the outputs of a matrix or the values of a vector that it fills. */
struct bond {
    char name[128];
    struct matrix *matrix;
    struct buffer *vector;
    int first, count;
    float offset;                /* added to a vector's values */
    const struct tensor *tensor; /* these two are set by binding_check */
    enum format format;
};

/* A failed allocation is reported by binding_check. A zeroed binding is safe to release. */
struct binding {
    const struct description *description;
    struct layout layout;
    struct bond *bonds;
    size_t count, capacity;
    bool out_of_memory;
};

enum { NO_LAYER = -1 };

/* What a linear layer is made of: up to three modules, whose outputs lie side by side. */
struct linear_spec {
    const char *role;
    int inputs;
    bool bias;
    struct {
        enum module module;
        int outputs;
    } parts[3];
    enum module fused; /* with several parts: the module that holds all, if the family has it */
};

/* Starts an empty list, in whichever of the family's layouts `tensors` use. They may be NULL. */
void binding_init(struct binding *binding, const struct description *description,
                  const struct tensor_set *tensors);
/* The weight of a module outside the layers, or NULL. */
const struct tensor *binding_find(const struct binding *binding, const struct tensor_set *tensors,
                                  enum module module);

void bind_linear(struct binding *binding, struct linear *linear, int layer,
                 const struct linear_spec *spec);
void bind_norm(struct binding *binding, struct buffer *weight, int layer, enum module module,
               int width);

/* Checks each tensor's presence, type and shape, refuses any left over, and sets the formats. With
 * no `tensors`, all weights are to be random BF16. */
bool binding_check(struct binding *binding, const struct tensor_set *tensors, struct error *err);
/* The bytes that the weights will take. */
uint64_t binding_bytes(const struct binding *binding);
/* Allocates the weights and fills them, from the same `tensors` that were checked. */
bool binding_load(struct binding *binding, const struct tensor_set *tensors,
                  struct backend *backend, const struct load_options *options, struct error *err);
void binding_release(struct binding *binding);
