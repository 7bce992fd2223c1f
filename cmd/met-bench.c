/* met-bench: measures a model's speed beside the machine's ceilings. */
#include <stdlib.h>

#include "lib/base/util.h"
#include "lib/bench/report.h"
#include "lib/bench/shape.h"
#include "lib/cli/cli.h"

enum { MOST_CASES = 1024 };

struct workload {
    struct speed_case cases[MOST_CASES];
    size_t count;
    int repeat;
    bool json;
};

/* Takes the next digit of `*index`, counted in the lengths of the lists. */
static int pick(const struct setting *list, size_t *index) {
    const char *text = list->texts[*index % list->count];
    *index /= list->count;
    return (int)strtol(text, NULL, 10);
}

/* Every combination of the four lists. */
static bool read_workload(struct workload *workload, const struct runner *runner,
                          struct settings *settings, struct error *err) {
    const struct setting *prompts = settings_list(settings, OPT_PROMPT_LENGTHS);
    const struct setting *news = settings_list(settings, OPT_NEW_LENGTHS);
    const struct setting *depths = settings_list(settings, OPT_DEPTHS);
    const struct setting *batches = settings_list(settings, OPT_BATCHES);
    size_t combinations = prompts->count * news->count * depths->count * batches->count;
    workload->repeat = (int)settings_int(settings, OPT_REPEAT);
    workload->json = settings_on(settings, OPT_RESULTS_JSON);
    if (combinations > MOST_CASES)
        return error_usage(err, "the lists give more than %d combinations", MOST_CASES);
    for (size_t i = 0; i < combinations; i++) {
        struct speed_case *of = &workload->cases[workload->count];
        size_t index = i;
        of->new_tokens = pick(news, &index);
        of->prompt_tokens = pick(prompts, &index);
        of->depth = pick(depths, &index);
        of->batch = pick(batches, &index);
        if (!speed_check(runner, *of, err))
            return false;
        workload->count += of->prompt_tokens || of->new_tokens;
    }
    return workload->count || error_usage(err, "-p 0 with -n 0 leaves nothing to measure");
}

/* Prints each row of the table as it is measured, or adds each result to `*results`. */
static bool run_cases(struct runner *runner, const struct workload *workload, cJSON **results,
                      struct error *err) {
    struct speed_bench *bench = speed_new(runner, err);
    struct buf table = {0};
    report_header(&table);
    bool ok = bench;
    for (size_t i = 0; ok && i < workload->count; i++) {
        cli_check_reader();
        struct speed_result result;
        ok = speed_run(bench, workload->cases[i], workload->repeat, &result, err);
        if (!ok)
            break;
        json_push(results, report_json(&result));
        report_rows(&table, &result);
        ok = workload->json || cli_write_buf(&table, err);
        buf_set_length(&table, 0);
        runner_report(runner);
    }
    buf_release(&table);
    speed_free(bench);
    return ok;
}

static bool measure(struct runner *runner, struct settings *settings, struct error *err) {
    struct workload workload = {0};
    bool dry_run = settings_on(settings, OPT_DRY_RUN);
    if (!read_workload(&workload, runner, settings, err) ||
        !settings_check_used(settings, "with --shape", err))
        return false;
    cJSON *document = cJSON_CreateObject();
    json_put(&document, "version", json_new_int(1));
    json_put(&document, "settings", settings_to_json(settings));
    if (dry_run) {
        json_put(&document, "memory", runner_memory_json(runner));
        return cli_write_json(document, true, err);
    }
    cJSON *results = cJSON_CreateArray();
    bool ok = runner_start(runner, err) && run_cases(runner, &workload, &results, err);
    json_put(&document, "results", results);
    if (ok && workload.json)
        return cli_write_json(document, true, err);
    cJSON_Delete(document);
    return ok;
}

static bool read_operands(struct settings *settings, char *const *operands, struct error *err) {
    if (!operands[0] || !str_equal(operands[0], "speed"))
        return error_usage(err, "the first operand must be 'speed'; see 'met-bench --help'");
    int named = !!operands[1] + (settings->of[OPT_MODEL].origin == FROM_FLAG) +
                settings_given(settings, OPT_SHAPE);
    if (named > 1 || (operands[1] && operands[2]))
        return error_usage(err, "more than one model is named");
    if (operands[1] && !settings_set(settings, OPT_MODEL, operands[1], FROM_FLAG, err))
        return error_prefix(err, "MODEL");
    return settings_given(settings, OPT_MODEL) || settings_given(settings, OPT_SHAPE) ||
           error_usage(err, "no model; name one, or use --shape NAME");
}

static bool run(struct settings *settings, char *const *operands, struct error *err) {
    if (!read_operands(settings, operands, err))
        return false;
    const char *shape = settings_text(settings, OPT_SHAPE);
    struct source *source = shape ? NULL : runner_open_source(settings, err);
    cJSON *config = shape    ? shape_read(shape, err)
                    : source ? runner_read_config(source, err)
                             : NULL;
    struct runner runner = {0};
    bool ok = config && runner_plan(&runner, config, source, settings, err) &&
              measure(&runner, settings, err);
    runner_release(&runner);
    cJSON_Delete(config);
    source_close(source);
    return ok;
}

int main(int argc, char **argv) {
    return cli_main(&tool_bench, argc, argv, run);
}
