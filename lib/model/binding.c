/* Collects the bonds and checks them against a checkpoint. */
#include "lib/model/binding.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/util.h"

static void binding_name(const struct binding *binding, int layer, enum module module,
                         const char *suffix, char name[128]) {
    const char *prefix = module == MODULE_HEAD ? binding->layout.head : binding->layout.trunk;
    const char *own = family_module_name(binding->description->family, module);
    if (layer == NO_LAYER)
        snprintf(name, 128, "%s%s.%s", prefix, own, suffix);
    else
        snprintf(name, 128, "%slayers.%d.%s.%s", prefix, layer, own, suffix);
}

const struct tensor *binding_find(const struct binding *binding, const struct tensor_set *tensors,
                                  enum module module) {
    char name[128];
    binding_name(binding, NO_LAYER, module, "weight", name);
    return tensors ? tensors_find(tensors, name) : NULL;
}

void binding_init(struct binding *binding, const struct description *description,
                  const struct tensor_set *tensors) {
    const struct layout *layouts = description->family->layouts;
    *binding = (struct binding){.description = description, .layout = {"model.", ""}};
    for (size_t i = 0; i < COUNT_OF(description->family->layouts) && layouts[i].trunk; i++) {
        binding->layout = layouts[i];
        if (binding_find(binding, tensors, MODULE_EMBEDDING))
            break;
    }
}

static void add_bond(struct binding *binding, int layer, enum module module, const char *suffix,
                     struct bond bond) {
    if (!array_reserve(binding->bonds, binding->capacity, binding->count + 1)) {
        binding->out_of_memory = true;
        return;
    }
    binding_name(binding, layer, module, suffix, bond.name);
    binding->bonds[binding->count++] = bond;
}

static void bind_part(struct binding *binding, struct linear *linear, int layer, enum module module,
                      int first, int count) {
    add_bond(binding, layer, module, "weight",
             (struct bond){.matrix = &linear->matrix, .first = first, .count = count});
    if (linear->bias.width)
        add_bond(binding, layer, module, "bias",
                 (struct bond){.vector = &linear->bias, .first = first, .count = count});
}

void bind_linear(struct binding *binding, struct linear *linear, int layer,
                 const struct linear_spec *spec) {
    int outputs = spec->parts[0].outputs + spec->parts[1].outputs + spec->parts[2].outputs;
    linear->matrix =
        (struct matrix){.role = spec->role, .outputs = outputs, .inputs = spec->inputs};
    linear->bias = (struct buffer){.rows = 1, .width = spec->bias ? outputs : 0};
    if (spec->parts[1].outputs && family_module_name(binding->description->family, spec->fused)) {
        bind_part(binding, linear, layer, spec->fused, 0, outputs);
        return;
    }
    for (int i = 0, first = 0; first < outputs; first += spec->parts[i++].outputs)
        bind_part(binding, linear, layer, spec->parts[i].module, first, spec->parts[i].outputs);
}

void bind_norm(struct binding *binding, struct buffer *weight, int layer, enum module module,
               int width) {
    *weight = (struct buffer){.rows = 1, .width = width};
    add_bond(binding, layer, module, "weight",
             (struct bond){
                 .vector = weight, .count = width, .offset = binding->description->norm_offset});
}

static void print_shape(struct buf *out, const int64_t *shape, int rank) {
    for (int i = 0; i < rank; i++)
        buf_printf(out, "%s%" PRId64, i ? ", " : "", shape[i]);
}

static bool check_shape(const struct bond *bond, struct error *err) {
    const int64_t wanted[2] = {bond->count, bond->matrix ? bond->matrix->inputs : 0};
    const int rank = bond->matrix ? 2 : 1;
    if (bond->tensor->rank == rank && !memcmp(bond->tensor->shape, wanted, rank * sizeof *wanted))
        return true;
    struct buf found = {0}, expected = {0};
    print_shape(&found, bond->tensor->shape, bond->tensor->rank);
    print_shape(&expected, wanted, rank);
    error_fail(err, "tensor '%s' has shape [%s], but config.json implies [%s]", bond->name,
               buf_str(&found), buf_str(&expected));
    buf_release(&found);
    buf_release(&expected);
    return false;
}

static bool check_bond(struct bond *bond, const struct tensor_set *tensors, struct error *err) {
    bond->tensor = tensors_find(tensors, bond->name);
    if (!bond->tensor)
        return error_fail(err, "tensor '%s' is missing; the weights do not match config.json",
                          bond->name);
    for (bond->format = 0; (int)bond->format < PLAIN_FORMATS; bond->format++)
        if (str_equal(formats[bond->format].dtype, bond->tensor->dtype))
            return check_shape(bond, err);
    return error_fail(err, "tensor '%s' has type %s; met runs F32, F16 and BF16 weights",
                      bond->name, bond->tensor->dtype);
}

/* A tied head is a copy of the embedding, and old checkpoints saved their rotary frequencies. */
static bool is_known_unused(const struct binding *binding, const char *name) {
    const struct family *family = binding->description->family;
    char head[128];
    binding_name(binding, NO_LAYER, MODULE_HEAD, "weight", head);
    if (str_equal(name, head) || str_ends_with(name, ".rotary_emb.inv_freq"))
        return true;
    for (size_t i = 0; i < COUNT_OF(family->unused) && family->unused[i]; i++)
        if (str_starts_with(name, family->unused[i]))
            return true;
    return false;
}

static bool check_leftovers(const struct binding *binding, const struct tensor_set *tensors,
                            struct error *err) {
    const struct tensor *all = tensors_all(tensors);
    bool *bound = calloc(tensors_count(tensors), sizeof *bound), ok = true;
    if (!bound)
        return error_memory(err);
    for (size_t i = 0; i < binding->count; i++)
        bound[binding->bonds[i].tensor - all] = true;
    for (size_t i = 0; ok && i < tensors_count(tensors); i++)
        if (!bound[i] && !is_known_unused(binding, all[i].name))
            ok = error_fail(err,
                            "tensor '%.200s' is left over; a '%s' model with this config.json has "
                            "no use for it",
                            all[i].name, binding->description->family->model_type);
    free(bound);
    return ok;
}

bool binding_check(struct binding *binding, const struct tensor_set *tensors, struct error *err) {
    if (binding->out_of_memory)
        return error_memory(err);
    for (struct bond *bond = binding->bonds; bond < binding->bonds + binding->count; bond++) {
        bond->format = FORMAT_BF16;
        if (tensors && !check_bond(bond, tensors, err))
            return false;
        /* Parts of different formats meet in FP32, which holds them all exactly. */
        if (bond->matrix)
            bond->matrix->format =
                !bond->first || bond->format == bond->matrix->format ? bond->format : FORMAT_F32;
    }
    return !tensors || check_leftovers(binding, tensors, err);
}

uint64_t binding_bytes(const struct binding *binding) {
    uint64_t bytes = 0;
    for (const struct bond *bond = binding->bonds; bond < binding->bonds + binding->count; bond++) {
        const struct matrix *matrix = bond->matrix;
        bytes += bond->count * (matrix ? matrix->inputs * formats[matrix->format].size : 4);
    }
    return bytes;
}

void binding_release(struct binding *binding) {
    free(binding->bonds);
    *binding = (struct binding){0};
}
