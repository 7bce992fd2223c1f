#include "lib/engine/budget.h"

#include "lib/base/log.h"
#include "lib/base/util.h"

#define MIB (1024.0 * 1024.0)

/* By default the cache may grow to this share of the memory that the model leaves. */
#define CACHE_SHARE 0.8
enum { MOST_PAGES = 1 << 24 };

static bool plan_pages(struct runner *runner, struct settings *settings, uint64_t page_bytes,
                       struct error *err) {
    const struct memory_plan *memory = &runner->memory;
    uint64_t fixed = memory->weights + memory->activations;
    if (fixed + page_bytes > memory->available)
        return error_fail(err, "the model needs %.0f MiB of memory, but %.0f MiB are available; %s",
                          (double)(fixed + page_bytes) / MIB, (double)memory->available / MIB,
                          memory->weights < memory->available
                              ? "lower --max-prefill-tokens"
                              : "use a smaller model, or free some");
    double spare = (double)(memory->available - fixed);
    double asked = (double)settings_int(settings, OPT_KV_CACHE_MB) * MIB;
    if (asked > spare)
        return error_usage(err,
                           "--kv-cache-mb %.0f is more than the %.0f MiB that the model leaves",
                           asked / MIB, spare / MIB);
    if (asked && asked < (double)page_bytes)
        return error_usage(err, "--kv-cache-mb %.0f is less than one page, which takes %.1f MiB",
                           asked / MIB, (double)page_bytes / MIB);
    double pages = (asked ? asked : spare * CACHE_SHARE) / (double)page_bytes;
    runner->limits.scheduler.pages = (int)MAX(MIN(pages, MOST_PAGES), 1);
    return true;
}

static bool plan_context(struct runner *runner, struct settings *settings, struct error *err) {
    int context = runner->model->description.context;
    int cached = runner->limits.scheduler.pages * PAGE_TOKENS;
    int asked = (int)settings_int(settings, OPT_MAX_SEQ_LEN);
    if (asked > context)
        return error_usage(err,
                           "--max-seq-len %d is beyond the model's context of %d; extend that with "
                           "--rope-scaling yarn --rope-scale F",
                           asked, context);
    if (asked > cached)
        return error_usage(err,
                           "--max-seq-len %d does not fit the KV cache, which holds %d tokens; "
                           "lower it, or raise --kv-cache-mb",
                           asked, cached);
    runner->limits.max_seq_len = asked ? asked : MIN(context, cached);
    if (!asked && cached < context)
        log_info("the context is lowered from %d to %d tokens to fit memory", context, cached);
    bool as_stated =
        cached >= context && settings_first_given(settings, GROUP_ROPE) == OPTION_COUNT;
    return settings_set_int(settings, OPT_MAX_SEQ_LEN, MAX(runner->limits.max_seq_len, 2),
                            as_stated ? FROM_CHECKPOINT : FROM_DEFAULT, err);
}

bool budget_plan(struct runner *runner, uint64_t available, struct settings *settings,
                 struct error *err) {
    const struct description *d = &runner->model->description;
    struct scheduler_limits *step = &runner->limits.scheduler;
    step->sequences = (int)settings_int(settings, OPT_MAX_BATCH_SIZE);
    step->prefill_rows = (int)settings_int(settings, OPT_MAX_PREFILL_TOKENS);
    runner->memory = (struct memory_plan){
        .available = available,
        .weights = binding_bytes(&runner->model->binding),
        .activations =
            forward_activation_bytes(d, scheduler_most_rows(step), scheduler_most_outputs(step)),
    };
    uint64_t page_bytes = forward_page_bytes(d, runner->kv_format);
    if (!plan_pages(runner, settings, page_bytes, err) || !plan_context(runner, settings, err))
        return false;
    int64_t usable = (int64_t)step->sequences * CEIL_DIV(runner->limits.max_seq_len, PAGE_TOKENS);
    step->thrifty = !settings_given(settings, OPT_KV_CACHE_MB);
    if (step->thrifty)
        step->pages = (int)MIN(step->pages, usable);
    runner->memory.kv_cache = step->pages * page_bytes;
    return settings_set_int(settings, OPT_KV_CACHE_MB,
                            (int64_t)CEIL_DIV(runner->memory.kv_cache, 1 << 20), FROM_DEFAULT, err);
}
