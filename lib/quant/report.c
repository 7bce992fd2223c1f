#include "lib/quant/report.h"

#include <stdio.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/util.h"
#include "lib/quant/factor.h"
#include "lib/store/path.h"

enum { REASON_SIZE = 160 };

/* False where the method ran as asked. */
static bool describe_fallback(const struct outcome *outcome, char reason[REASON_SIZE]) {
    if (outcome->idle)
        snprintf(reason, REASON_SIZE,
                 "its inputs are all zero on this data, so it was quantized "
                 "as without data");
    else if (outcome->damping > USUAL_DAMPING)
        snprintf(reason, REASON_SIZE,
                 "its inputs' moments could not be factored, so the damping was raised from %g "
                 "to %g",
                 USUAL_DAMPING, outcome->damping);
    else
        return false;
    return true;
}

void report_log(const struct quant_plan *plan, const struct outcome *outcomes) {
    const char *worst = "";
    double sum = 0, most = -1;
    int count = 0;
    for (int i = 0; i < plan->projection_count; i++) {
        const struct projection *p = &plan->projections[i];
        char reason[REASON_SIZE];
        for (int m = 0; !p->ignored && m < p->count; m++, count++) {
            float error = outcomes[i].errors[m];
            log_debug("%s: relative error %.4f", p->members[m].module, error);
            if (describe_fallback(&outcomes[i], reason))
                log_warning("%s: %s", p->members[m].module, reason);
            sum += error;
            if (error > most) {
                most = error;
                worst = p->members[m].module;
            }
        }
    }
    log_info("%d modules changed by %.1f%% on average, and by %.1f%% at most (%s)", count,
             100 * sum / count, 100 * most, worst);
}

static void add_modules(const struct projection *p, const struct outcome *outcome, cJSON **modules,
                        cJSON **fallbacks) {
    char reason[REASON_SIZE];
    for (int m = 0; m < p->count; m++) {
        cJSON *module = cJSON_CreateObject();
        json_put(&module, "name", cJSON_CreateString(p->members[m].module));
        json_put(&module, "quantized", cJSON_CreateBool(!p->ignored));
        json_put(&module, "weight_error", cJSON_CreateNumber(outcome->errors[m]));
        json_push(modules, module);
        if (!describe_fallback(outcome, reason))
            continue;
        cJSON *fallback = cJSON_CreateObject();
        json_put(&fallback, "name", cJSON_CreateString(p->members[m].module));
        json_put(&fallback, "reason", cJSON_CreateString(reason));
        json_push(fallbacks, fallback);
    }
}

static cJSON *report_json(const struct quant_plan *plan, const struct outcome *outcomes,
                          const struct settings *settings) {
    cJSON *layers = cJSON_CreateArray(), *fallbacks = cJSON_CreateArray();
    for (int first = 0; first < plan->projection_count; first += LAYER_PROJECTIONS) {
        cJSON *layer = cJSON_CreateObject(), *modules = cJSON_CreateArray();
        for (int i = first; i < first + LAYER_PROJECTIONS; i++)
            add_modules(&plan->projections[i], &outcomes[i], &modules, &fallbacks);
        json_put(&layer, "layer", json_new_int(first / LAYER_PROJECTIONS));
        if (plan->recipe.method == METHOD_GPTQ)
            json_put(&layer, "output_error",
                     cJSON_CreateNumber(outcomes[first + LAYER_PROJECTIONS - 1].drift));
        json_put(&layer, "modules", modules);
        json_push(&layers, layer);
    }
    cJSON *json = cJSON_CreateObject();
    json_put(&json, "version", json_new_int(1));
    json_put(&json, "settings", settings_to_json(settings));
    json_put(&json, "tokens", json_new_int((int64_t)plan->corpus.token_count));
    json_put(&json, "layers", layers);
    json_put(&json, "fallbacks", fallbacks);
    return json;
}

bool report_write(const char *path, const struct quant_plan *plan, const struct outcome *outcomes,
                  const struct settings *settings, struct error *err) {
    cJSON *json = report_json(plan, outcomes, settings);
    struct buf text = {0};
    json_print(json, true, &text);
    buf_add_char(&text, '\n');
    bool ok = buf_check(&text, err) &&
              (!str_equal(path, "-") ? path_replace(path, text.data, text.length, err)
                                     : file_write_all(STDOUT_FILENO, text.data, text.length) ||
                                           error_errno(err, "cannot write to stdout"));
    buf_release(&text);
    cJSON_Delete(json);
    return ok;
}
