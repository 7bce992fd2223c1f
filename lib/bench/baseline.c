#include "lib/bench/baseline.h"

#include <math.h>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/util.h"

enum { FILE_LIMIT = 256 << 20, MOST_VALUES = 16 << 20 };

#define ADVICE "record one with the same mode and workload, and --json"

static bool read_document(struct baseline *baseline, struct error *err) {
    struct buf text = {0};
    if (file_read(baseline->path, FILE_LIMIT, &text, err) &&
        !(baseline->document = json_parse_object(text.data, text.length, MOST_VALUES, err)))
        error_prefix(err, "%s", baseline->path);
    buf_release(&text);
    if (!baseline->document)
        return error_prefix(err, "--baseline");
    return (result_number(baseline->document, "version") == 1 &&
            cJSON_IsArray(json_get(baseline->document, "results"))) ||
           error_fail(err, "--baseline: '%s' lacks 'version' 1 or a list of 'results'; " ADVICE,
                      baseline->path);
}

const cJSON *baseline_find(const struct baseline *baseline, const cJSON *result) {
    const cJSON *results = json_get(baseline->document, "results"), *earlier;
    cJSON_ArrayForEach(earlier, results) {
        if (result_same_case(baseline->schema, earlier, result))
            return earlier;
    }
    return NULL;
}

/* A figure that is missing or misspelled would otherwise guard nothing. */
static bool check_figures(const struct schema *schema, const cJSON *earlier, struct error *err) {
    bool any = false;
    for (const struct figure *figure = schema->figures; figure->key; figure++) {
        if (figure->use == PLOTTED)
            continue;
        bool measured = result_number(earlier, figure->key) >= 0;
        if (!measured && !cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(earlier, figure->key)))
            return error_fail(err, "'%s' must be null or a number from 0", figure->key);
        any |= measured;
    }
    return any || error_fail(err, "that run measured nothing; " ADVICE);
}

static bool check_case(const struct baseline *baseline, const cJSON *planned, struct error *err) {
    const cJSON *earlier = baseline_find(baseline, planned);
    bool ok = earlier ? check_figures(baseline->schema, earlier, err)
                      : error_usage(err, "there is no such result; " ADVICE);
    if (ok)
        return true;
    struct buf label = {0};
    result_label(baseline->schema, planned, &label);
    error_prefix(err, "--baseline: %s: %s", baseline->path, buf_str(&label));
    buf_release(&label);
    return false;
}

bool baseline_read(struct baseline *baseline, const struct schema *schema, const cJSON *cases,
                   struct settings *settings, struct error *err) {
    *baseline = (struct baseline){.schema = schema, .path = settings_text(settings, OPT_BASELINE)};
    if (!baseline->path) {
        enum option_id needy =
            settings_given(settings, OPT_TOLERANCE) ? OPT_TOLERANCE : OPT_ANY_MODEL;
        return !settings_given(settings, needy) ||
               error_usage(err, "--%s needs --baseline", option_table[needy].name);
    }
    baseline->tolerance = settings_number(settings, OPT_TOLERANCE);
    baseline->any_model = settings_on(settings, OPT_ANY_MODEL);
    if (!read_document(baseline, err))
        return false;
    const cJSON *planned;
    cJSON_ArrayForEach(planned, cases) {
        if (!check_case(baseline, planned, err))
            return false;
    }
    return true;
}

void baseline_release(struct baseline *baseline) {
    cJSON_Delete(baseline->document);
}

bool baseline_check_model(const struct baseline *baseline, const cJSON *settings,
                          struct error *err) {
    const char *then = result_model(json_get(baseline->document, "settings"));
    const char *now = result_model(settings);
    if (baseline->any_model || !then || !now)
        return true;
    size_t length, other_length;
    const char *name = result_short_name(then, &length);
    const char *other = result_short_name(now, &other_length);
    return (length == other_length && !memcmp(name, other, length)) ||
           error_usage(err,
                       "--baseline: '%s' measured '%.300s', not '%.300s'; add --any-model to "
                       "compare them",
                       baseline->path, then, now);
}

static bool judge_figure(const struct baseline *baseline, const struct figure *figure, double then,
                         double now, const char *label) {
    double slack = then * baseline->tolerance / 100, change = 100 * (now / then - 1);
    bool holds = figure->use == HIGHER_IS_BETTER ? now >= then - slack : now <= then + slack;
    if (isnan(now))
        log_error("%s: %s was not measured; the baseline has %.10g", label, figure->key, then);
    else
        log_line(holds ? LOG_INFO : LOG_ERROR,
                 "%s: %s %s: %.10g against the baseline's %.10g (%+.1f%%)", label, figure->key,
                 holds ? "holds" : "regressed", now, then, now == then ? 0 : change);
    return holds;
}

int baseline_judge(const struct baseline *baseline, const cJSON *result, const char *label) {
    const cJSON *earlier = baseline_find(baseline, result);
    int regressions = 0;
    for (const struct figure *figure = baseline->schema->figures; figure->key; figure++) {
        double then = result_number(earlier, figure->key);
        if (figure->use != PLOTTED && !isnan(then))
            regressions +=
                !judge_figure(baseline, figure, then, result_number(result, figure->key), label);
    }
    return regressions;
}
