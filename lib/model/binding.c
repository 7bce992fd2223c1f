/* Collects the bonds and checks them against a checkpoint. */
#include "lib/model/binding.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/util.h"

static void module_path(const struct binding *binding, struct layout layout, int layer,
                        enum module module, char path[112]) {
    const char *prefix = module == MODULE_HEAD ? layout.head : layout.trunk;
    const char *own = family_module_name(binding->description->family, module);
    if (layer < 0)
        snprintf(path, 112, "%s%s", prefix, own);
    else
        snprintf(path, 112, "%slayers.%d.%s", prefix, layer, own);
}

static void name_bond(const struct binding *binding, struct bond *bond, const char *suffix) {
    module_path(binding, binding->layout, bond->layer, bond->module, bond->path);
    snprintf(bond->name, sizeof bond->name, "%s.%s", bond->path, suffix);
}

const struct tensor *binding_find(const struct binding *binding, const struct tensor_set *tensors,
                                  enum module module) {
    struct bond bond = {.layer = HEAD_LAYER, .module = module};
    name_bond(binding, &bond, "weight");
    return tensors ? tensors_find(tensors, bond.name) : NULL;
}

void binding_init(struct binding *binding, const struct description *description,
                  const struct precision *precision, const struct tensor_set *tensors) {
    const struct layout *layouts = description->family->layouts;
    *binding = (struct binding){description, precision, .layout = {"model.", ""}};
    for (size_t i = 0; i < COUNT_OF(description->family->layouts) && layouts[i].trunk; i++) {
        binding->layout = layouts[i];
        if (binding_find(binding, tensors, MODULE_EMBEDDING))
            break;
    }
}

static void add_bond(struct binding *binding, struct bond bond, const char *suffix) {
    if (!array_reserve(binding->bonds, binding->capacity, binding->count + 1)) {
        binding->out_of_memory = true;
        return;
    }
    name_bond(binding, &bond, suffix);
    binding->bonds[binding->count++] = bond;
}

static void bind_part(struct binding *binding, struct linear *linear,
                      const struct linear_spec *spec, struct bond part) {
    struct bond weights = part;
    weights.linear = linear;
    weights.role = spec->role;
    weights.block = spec->block;
    weights.inputs = spec->inputs;
    add_bond(binding, weights, "weight");
    part.vector = &linear->bias;
    if (spec->bias)
        add_bond(binding, part, "bias");
}

void bind_linear(struct binding *binding, struct linear *linear, int layer,
                 const struct linear_spec *spec) {
    int outputs = spec->parts[0].outputs + spec->parts[1].outputs + spec->parts[2].outputs;
    *linear = (struct linear){.ladder = &binding->precision->ladders.of[spec->block],
                              .bias = {.rows = 1, .width = spec->bias ? outputs : 0}};
    bool fused =
        spec->parts[1].outputs && family_module_name(binding->description->family, spec->fused);
    struct bond part = {.layer = layer};
    for (int i = 0; part.first < outputs; part.first += part.count, i++) {
        part.module = fused ? spec->fused : spec->parts[i].module;
        part.count = fused ? outputs : spec->parts[i].outputs;
        bind_part(binding, linear, spec, part);
    }
}

void bind_norm(struct binding *binding, struct buffer *weight, int layer, enum module module,
               int width) {
    *weight = (struct buffer){.rows = 1, .width = width};
    add_bond(binding,
             (struct bond){.layer = layer,
                           .module = module,
                           .count = width,
                           .vector = weight,
                           .offset = binding->description->norm_offset},
             "weight");
}

static void print_shape(struct buf *out, const int64_t *shape, int rank) {
    for (int i = 0; i < rank; i++)
        buf_printf(out, "%s%" PRId64, i ? ", " : "", shape[i]);
}

static bool check_shape(const struct bond *bond, struct error *err) {
    const int64_t wanted[2] = {bond->count, bond->inputs};
    const int rank = bond->linear ? 2 : 1;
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
    struct bond head = {.layer = HEAD_LAYER, .module = MODULE_HEAD};
    name_bond(binding, &head, "weight");
    if (str_equal(name, head.name) || str_ends_with(name, ".rotary_emb.inv_freq"))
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
        if (!bond->linear)
            continue;
        struct product *product = bond->linear->products;
        struct matrix *matrix = bond->matrix = &product->matrix;
        /* Parts of different formats meet in FP32, which holds them all exactly. */
        bool same = !bond->first || bond->format == matrix->format;
        *matrix = (struct matrix){bond->role, same ? bond->format : FORMAT_F32,
                                  bond->first + bond->count, .inputs = bond->inputs};
        bond->linear->count = 1;
        product_derive_roundings(product);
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
