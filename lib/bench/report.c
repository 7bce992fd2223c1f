#include "lib/bench/report.h"

#include <math.h>

void report_header(struct buf *out, const char *device, struct ceilings ceilings) {
    buf_printf(out, "%s reads %.1f GB/s and does %.1f G multiply-adds/s\n", device,
               ceilings.bytes_per_s * 1e-9, ceilings.multiply_adds_per_s * 1e-9);
    buf_printf(out, "%-8s %6s %6s %5s %10s %21s %13s %13s\n", "phase", "tokens", "depth", "batch",
               "tokens/s", "slowest to fastest", "GB/s", "G mul-adds/s");
}

static void add_phase(struct buf *out, const char *name, int tokens, struct speed_case of,
                      const struct speed_figure *figure, struct ceilings ceilings) {
    if (!tokens)
        return;
    buf_printf(out, "%-8s %6d %6d %5d %10.2f %10.2f %10.2f %7.1f %4.0f%% %7.1f %4.0f%%\n", name,
               tokens, of.depth, of.batch, figure->median, figure->slowest, figure->fastest,
               figure->bytes_per_s * 1e-9, 100 * figure->bytes_per_s / ceilings.bytes_per_s,
               figure->multiply_adds_per_s * 1e-9,
               100 * figure->multiply_adds_per_s / ceilings.multiply_adds_per_s);
}

void report_row(struct buf *out, const struct speed_result *result, struct ceilings ceilings) {
    add_phase(out, "prefill", result->of.prompt_tokens, result->of, &result->prefill, ceilings);
    add_phase(out, "decode", result->of.new_tokens, result->of, &result->decode, ceilings);
}

/* A figure of a phase that was skipped is null, so that no gate can mistake it for a result. */
static void set_figure(cJSON **json, const char *phase, const char *name, double value) {
    struct buf key = {0};
    buf_printf(&key, "%s_%s", phase, name);
    cJSON *number = value ? cJSON_CreateNumber(round(value * 1000) / 1000) : cJSON_CreateNull();
    json_put(json, key.failed ? NULL : key.data, number);
    buf_release(&key);
}

static void set_phase(cJSON **json, const char *phase, const struct speed_figure *figure) {
    set_figure(json, phase, "tokens_per_s", figure->median);
    set_figure(json, phase, "slowest_tokens_per_s", figure->slowest);
    set_figure(json, phase, "fastest_tokens_per_s", figure->fastest);
    set_figure(json, phase, "gb_per_s", figure->bytes_per_s * 1e-9);
    set_figure(json, phase, "gfma_per_s", figure->multiply_adds_per_s * 1e-9);
}

cJSON *report_json(const struct speed_result *result, const char *device,
                   struct ceilings ceilings) {
    cJSON *json = cJSON_CreateObject();
    json_put(&json, "device", cJSON_CreateString(device));
    json_put(&json, "prompt_tokens", json_new_int(result->of.prompt_tokens));
    json_put(&json, "new_tokens", json_new_int(result->of.new_tokens));
    json_put(&json, "depth", json_new_int(result->of.depth));
    json_put(&json, "batch", json_new_int(result->of.batch));
    set_phase(&json, "prefill", &result->prefill);
    set_phase(&json, "decode", &result->decode);
    set_figure(&json, "ceiling", "gb_per_s", ceilings.bytes_per_s * 1e-9);
    set_figure(&json, "ceiling", "gfma_per_s", ceilings.multiply_adds_per_s * 1e-9);
    return json;
}
