/* The scheduler against a model that is only a ledger of what each cache slot holds. */
#include "lib/engine/scheduler.h"

#include "lib/base/util.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum { CLIENTS = 12, LONGEST = 200, MOST_PAGES = 40 };

struct client {
    struct sequence sequence;
    int32_t tokens[LONGEST], pages[CEIL_DIV(LONGEST, PAGE_TOKENS)];
    int goal; /* 0: idle */
};

struct world {
    struct scheduler_limits limits;
    struct scheduler *scheduler;
    struct client clients[CLIENTS];
    int32_t cache[MOST_PAGES][PAGE_TOKENS];
    int32_t next_token; /* no two tokens are equal, so a slot tells who wrote it */
    int finished;
};

static void arrive(struct world *w, struct client *c, int prompt, int goal) {
    c->sequence = (struct sequence){.tokens = c->tokens, .count = prompt, .pages = c->pages};
    c->goal = goal;
    for (int i = 0; i < prompt; i++)
        c->tokens[i] = ++w->next_token;
    scheduler_add(w->scheduler, &c->sequence);
}

static void leave(struct world *w, struct client *c) {
    scheduler_remove(w->scheduler, &c->sequence);
    c->goal = 0;
}

static void audit_pages(const struct world *w) {
    bool held[MOST_PAGES] = {0};
    int count = 0;
    for (const struct client *c = w->clients; c < w->clients + CLIENTS; c++)
        for (int i = 0; i < c->sequence.page_count; i++, count++) {
            assert_in_range(c->pages[i], 0, w->limits.pages - 1);
            assert_false(held[c->pages[i]]);
            held[c->pages[i]] = true;
        }
    assert_int_equal(count + scheduler_free_pages(w->scheduler), w->limits.pages);
}

/* Returns the number of rows. */
static int step(struct world *w) {
    struct plan plan = scheduler_plan(w->scheduler);
    const struct batch *batch = &plan.step.batch;
    assert_in_range(batch->count, 0, w->limits.sequences + w->limits.prefill_rows);
    assert_in_range(plan.step.output_count, 0, w->limits.sequences);
    for (const struct row *row = batch->rows; row < batch->rows + batch->count; row++)
        w->cache[batch->pages[row->sequence][row->position / PAGE_TOKENS]]
                [row->position % PAGE_TOKENS] = row->token;
    for (int i = 0; i < plan.step.output_count; i++) {
        struct client *c = (struct client *)plan.sampled[i];
        struct row row = batch->rows[plan.step.outputs[i]];
        assert_int_equal(row.position, c->sequence.count - 1);
        for (int at = 0; at <= row.position; at++)
            assert_int_equal(
                w->cache[batch->pages[row.sequence][at / PAGE_TOKENS]][at % PAGE_TOKENS],
                c->tokens[at]);
        c->tokens[c->sequence.count++] = ++w->next_token;
        if (c->sequence.count == c->goal) {
            leave(w, c);
            w->finished++;
        }
    }
    audit_pages(w);
    return batch->count;
}

static void random_traffic_under_pressure(void **state) {
    (void)state;
    for (uint64_t round = 0; round < 40; round++) {
        uint64_t seed = round;
        struct world w = {.limits = {random_int(&seed, 1, 8), random_int(&seed, 1, 90),
                                     random_int(&seed, 7, MOST_PAGES)}};
        w.scheduler = scheduler_new(&w.limits);
        for (int i = 0; i < 1500; i++) {
            struct client *c = &w.clients[random_int(&seed, 0, CLIENTS - 1)];
            int prompt = random_int(&seed, 1, 100);
            if (!c->goal)
                arrive(&w, c, prompt, prompt + random_int(&seed, 1, 100));
            else if (!random_int(&seed, 0, 60))
                leave(&w, c);
            step(&w);
        }
        for (int steps = 0; step(&w); steps++)
            assert_in_range(steps, 0, 100 * LONGEST * CLIENTS);
        assert_true(w.finished > 0);
        for (int i = 0; i < CLIENTS; i++)
            assert_int_equal(w.clients[i].goal, 0);
        assert_int_equal(scheduler_free_pages(w.scheduler), w.limits.pages);
        scheduler_free(w.scheduler);
    }
}

static void a_long_prompt_does_not_stall_a_stream(void **state) {
    (void)state;
    struct world w = {.limits = {4, 16, MOST_PAGES}};
    w.scheduler = scheduler_new(&w.limits);
    arrive(&w, &w.clients[0], 3, 100);
    assert_int_equal(step(&w), 3);
    arrive(&w, &w.clients[1], 160, 170);
    for (int i = 1; i <= 10; i++) {
        assert_int_equal(step(&w), 17);
        assert_int_equal(w.clients[0].sequence.count, 4 + i);
    }
    assert_int_equal(step(&w), 2);
    scheduler_free(w.scheduler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_traffic_under_pressure),
        cmocka_unit_test(a_long_prompt_does_not_stall_a_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
