/* A generation's logits must not depend on its neighbours. */
#include "lib/api/service.h"
#include "lib/base/map.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/tiny.h"

enum { JOBS = 10, NEW_TOKENS = 70 };

/* Watches the real model. The sum of the rows' hashes does not depend on their order. */
struct witness {
    struct stepper real;
    uint64_t digest;
    int rows, widest;
};

static void run(void *model, const struct step *step) {
    struct witness *w = model;
    w->real.run(w->real.model, step);
    w->rows += step->batch.count;
    w->widest = MAX(w->widest, step->output_count);
    for (int i = 0; i < step->output_count; i++)
        w->digest += map_hash(w->real.logits(w->real.model, i), w->real.vocab * sizeof(float));
}

static float *logits(void *model, int output) {
    struct witness *w = model;
    return w->real.logits(w->real.model, output);
}

static struct generation *submit(struct engine *engine, const struct service *service, int job) {
    static const struct token_list no_end = {0};
    uint64_t seed = job;
    int32_t ids[300];
    struct token_list prompt = {.ids = ids, .count = random_int(&seed, 1, 300)};
    for (size_t i = 0; i < prompt.count; i++)
        ids[i] = random_int(&seed, 0, 255);
    struct generation_spec spec = {&prompt, NEW_TOKENS, SAMPLING_GREEDY, &no_end,
                                   .tokenizer = service->tokenizer};
    spec.sampling.temperature = (float)(job % 2);
    spec.sampling.frequency_penalty = 0.5f;
    spec.sampling.seed = job;
    struct error err;
    struct generation *g = engine_submit(engine, &spec, &err);
    assert_non_null(g);
    return g;
}

static struct witness run_jobs(struct service *service, struct scheduler_limits limits) {
    struct witness w = {.real = runner_stepper(&service->runner)};
    struct error err;
    struct engine *engine = engine_new((struct stepper){run, logits, &w, w.real.vocab},
                                       &(struct engine_limits){limits, 384}, &err);
    struct generation *all[JOBS];
    for (int job = 0; job < JOBS; job++)
        all[job] = submit(engine, service, job);
    while (engine_step(engine))
        continue;
    for (int job = 0; job < JOBS; job++) {
        assert_int_equal(all[job]->finish, FINISH_MAX_TOKENS);
        assert_int_equal(all[job]->sequence.count - all[job]->prompt_count, NEW_TOKENS);
        engine_release(engine, all[job]);
    }
    engine_free(engine);
    return w;
}

static void alone_batched_and_preempted_give_the_same_bits(void **state) {
    struct settings settings;
    struct service service = {0};
    struct error err;
    assert_succeeds(settings_init(&settings, ~0U, &err) &&
                        settings_set(&settings, OPT_MODEL, tiny_model(*state), FROM_FLAG, &err) &&
                        settings_set(&settings, OPT_MAX_BATCH_SIZE, "16", FROM_FLAG, &err) &&
                        service_open(&service, &settings, false, &err) &&
                        service_start(&service, &err),
                    err);
    struct witness alone = run_jobs(&service, (struct scheduler_limits){1, 512, 200});
    struct witness batched = run_jobs(&service, (struct scheduler_limits){JOBS, 50, 200});
    struct witness squeezed = run_jobs(&service, (struct scheduler_limits){JOBS, 512, 16});
    assert_int_equal(batched.widest, JOBS);
    assert_true(squeezed.rows > alone.rows);
    assert_int_equal(batched.digest, alone.digest);
    assert_int_equal(squeezed.digest, alone.digest);
    service_release(&service);
    settings_release(&settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(alone_batched_and_preempted_give_the_same_bits, "qwen3"),
        cmocka_unit_test_prestate(alone_batched_and_preempted_give_the_same_bits, "gemma3_text"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
