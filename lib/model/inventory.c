#include "lib/model/inventory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "lib/base/util.h"

void inventory_init(struct inventory *inventory, const struct tensor_set *tensors,
                    struct error *err) {
    err->kind = ERROR_NONE;
    *inventory = (struct inventory){tensors, .err = err};
    if (tensors && !(inventory->taken = calloc(tensors_count(tensors) + 1, sizeof(bool))))
        error_memory(err);
}

void inventory_release(struct inventory *inventory) {
    free(inventory->taken);
    *inventory = (struct inventory){0};
}

const struct tensor *inventory_find(const struct inventory *inventory, const char *path,
                                    const char *suffix) {
    char name[256];
    snprintf(name, sizeof name, "%s.%s", path, suffix);
    return inventory->tensors ? tensors_find(inventory->tensors, name) : NULL;
}

static bool has_dtype(const struct tensor *tensor, const char *dtypes) {
    for (const char *at = dtypes; *at; at += strspn(at, ", ")) {
        size_t length = strcspn(at, ",");
        if (strlen(tensor->dtype) == length && !memcmp(tensor->dtype, at, length))
            return true;
        at += length;
    }
    return false;
}

static int drop_ones(int64_t *to, const int64_t *shape, int rank) {
    int kept = 0;
    for (int i = 0; i < rank; i++)
        if (shape[i] != 1)
            to[kept++] = shape[i];
    return kept;
}

static void print_shape(struct buf *out, const int64_t *shape, int rank) {
    for (int i = 0; i < rank; i++)
        buf_printf(out, "%s%" PRId64, i ? ", " : "", shape[i]);
}

static void check_shape(struct inventory *inventory, const struct tensor *tensor,
                        struct expected expected) {
    const int64_t shape[2] = {expected.rows, expected.columns};
    int64_t found[TENSOR_MAX_RANK], wanted[2];
    int rank = drop_ones(wanted, shape, 2);
    if (drop_ones(found, tensor->shape, tensor->rank) == rank &&
        !memcmp(found, wanted, rank * sizeof *wanted))
        return;
    struct buf has = {0}, implied = {0};
    print_shape(&has, tensor->shape, tensor->rank);
    print_shape(&implied, shape, expected.columns == 1 ? 1 : 2);
    inventory_fail(inventory, "tensor '%s' has shape [%s], but config.json implies [%s]",
                   tensor->name, buf_str(&has), buf_str(&implied));
    buf_release(&has);
    buf_release(&implied);
}

const struct tensor *inventory_take(struct inventory *inventory, const char *path,
                                    const char *suffix, struct expected expected) {
    const struct tensor *tensor = inventory_find(inventory, path, suffix);
    if (!tensor)
        inventory_fail(inventory, "tensor '%s.%s' is missing; the weights do not match config.json",
                       path, suffix);
    else if (!has_dtype(tensor, expected.dtypes))
        inventory_fail(inventory, "tensor '%s' has type %s, but config.json implies %s%s",
                       tensor->name, tensor->dtype, strchr(expected.dtypes, ',') ? "one of " : "",
                       expected.dtypes);
    else
        check_shape(inventory, tensor, expected);
    if (!tensor || inventory->err->kind)
        return NULL;
    inventory->taken[tensor - tensors_all(inventory->tensors)] = true;
    return tensor;
}

bool inventory_read(struct inventory *inventory, const char *path, const char *suffix,
                    struct expected expected, void *bytes) {
    const struct tensor *tensor = inventory_take(inventory, path, suffix, expected);
    return tensor &&
           tensors_read(inventory->tensors, tensor, 0, bytes, tensor->bytes, inventory->err);
}

void inventory_read_scales(struct inventory *inventory, const char *path, const char *suffix,
                           int count, float *scales) {
    if (!inventory_read(inventory, path, suffix, (struct expected){FLOAT_DTYPES, count, 1}, scales))
        return;
    const struct tensor *tensor = inventory_find(inventory, path, suffix);
    for (int i = count; i--;) { /* widens in place */
        scales[i] = format_get(tensor_format(tensor), scales, i);
        if (!isnormal(scales[i]) || scales[i] < 0)
            inventory_fail(inventory,
                           "tensor '%s' holds the scale %g; it must be finite and above 0",
                           tensor->name, scales[i]);
    }
}

enum format tensor_format(const struct tensor *tensor) {
    enum format format = 0;
    while (format < FORMAT_COUNT && !str_equal(formats[format].dtype, tensor->dtype))
        format++;
    return format;
}
