/* Any text as a quantization_config, and as a value of --activation-quantization. */
#include "lib/base/util.h"
#include "lib/model/quantized/storage.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A scheme that is accepted must come down to what kernels/ops.h allows. */
static void check_scheme(struct scheme scheme) {
    struct error err;
    struct inventory inventory;
    struct arena orders = {0};
    struct linear_part part = {.matrix = {.outputs = 72, .inputs = 160}};
    inventory_init(&inventory, NULL, &err);
    storage_find(&(struct storage){.scheme = scheme}, &part, "module", &inventory, &orders);
    const struct matrix *matrix = &part.matrix;
    bool integers = matrix->format == FORMAT_INT4 || matrix->format == FORMAT_INT8;
    if (matrix->group % 16 || part.roundings[INPUTS_DECLARED].span % 16 ||
        ((matrix->has_zeros || matrix->order) && !(integers && matrix->group)))
        abort();
    arena_release(&orders);
}

static void read_declaration(const char *text, size_t size) {
    static const char *const paths[] = {"model.layers.0.mlp.up_proj"};
    struct error err;
    struct declaration declaration = {0};
    struct scheme scheme;
    cJSON *json = json_parse(text, size, SIZE_MAX, &err);
    if (json && declaration_read(&declaration, json, &err) &&
        declaration_scheme(&declaration, paths, 1, &scheme, &err))
        check_scheme(scheme);
    declaration_release(&declaration);
    cJSON_Delete(json);
}

static bool reprint(const char *text, struct buf *out) {
    struct ladders ladders;
    struct error err;
    bool parsed = ladders_parse(text, &ladders, &err);
    if (parsed)
        ladders_print(&ladders, out);
    return parsed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buf text = {0}, once = {0}, twice = {0};
    buf_add(&text, data, size);
    read_declaration(buf_str(&text), text.length);
    if (reprint(buf_str(&text), &once) &&
        !(reprint(buf_str(&once), &twice) && str_equal(buf_str(&once), buf_str(&twice))))
        abort();
    buf_release(&text);
    buf_release(&once);
    buf_release(&twice);
    return 0;
}
