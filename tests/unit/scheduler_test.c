/* The scheduler against a model that is only a ledger of what each cache slot holds. */
#include "lib/engine/scheduler.h"

#include "lib/base/util.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum { CLIENTS = 12, LONGEST = 400, MOST_PAGES = 600 };

struct client {
    struct sequence sequence;
    int32_t tokens[LONGEST], pages[CEIL_DIV(LONGEST, PAGE_TOKENS)];
    int goal; /* 0: idle */
    int next_output;
};

/* A real slot depends on its token and all before it; so does this hash. */
struct slot {
    uint64_t history;
    int step;
};

struct world {
    struct scheduler_limits limits;
    struct scheduler *scheduler;
    struct client clients[CLIENTS];
    struct slot cache[MOST_PAGES][PAGE_TOKENS];
    int steps, finished, preempted, reused, highest_page;
};

static struct world *world_new(struct scheduler_limits limits) {
    struct world *w = calloc(1, sizeof *w);
    w->limits = limits;
    w->scheduler = scheduler_new(&limits);
    return w;
}

static void world_free(struct world *w) {
    scheduler_free(w->scheduler);
    free(w);
}

static uint64_t origin_of(const struct client *c) {
    return (uint64_t)c->sequence.salt.digest[0] << 20;
}

static uint64_t extend(uint64_t history, int32_t token) {
    return (history + token + 1) * 0x9E3779B97F4A7C15;
}

/* The first `shared` tokens are those of `topic`, and the rest are those of `own`. */
struct text {
    int length, shared, topic, own;
};

static struct client *arrive(struct world *w, int index, struct text text, int new_tokens) {
    struct client *c = &w->clients[index];
    c->sequence = (struct sequence){c->tokens, text.length, text.length - 1, .pages = c->pages};
    c->goal = text.length + new_tokens;
    c->next_output = text.length - 1;
    for (int i = 0; i < text.length; i++)
        c->tokens[i] = i < text.shared ? text.topic : -text.own;
    scheduler_add(w->scheduler, &c->sequence);
    return c;
}

static void leave(struct world *w, struct client *c) {
    scheduler_remove(w->scheduler, &c->sequence);
    w->reused += c->sequence.reused;
    c->goal = 0;
}

static void audit_pages(struct world *w) {
    struct page_pool *pool = scheduler_pages(w->scheduler);
    int holders[MOST_PAGES] = {0}, held = 0;
    for (const struct client *c = w->clients; c < w->clients + CLIENTS; c++)
        for (int i = 0; i < c->sequence.page_count; i++) {
            assert_in_range(c->pages[i], 0, w->limits.pages - 1);
            held += !holders[c->pages[i]]++;
            w->highest_page = MAX(w->highest_page, c->pages[i]);
        }
    for (int page = 0; page < w->limits.pages; page++)
        assert_int_equal(page_at(pool, page)->holders, holders[page]);
    assert_int_equal(held + page_pool_available(pool), w->limits.pages);
}

static struct slot *slot_at(struct world *w, const int32_t *pages, int position) {
    return &w->cache[pages[position / PAGE_TOKENS]][position % PAGE_TOKENS];
}

static const struct client *client_with(const struct world *w, const int32_t *pages) {
    const struct client *c = w->clients;
    while (c->pages != pages)
        c++;
    return c;
}

static void write_rows(struct world *w, const struct batch *batch) {
    for (const struct row *row = batch->rows; row < batch->rows + batch->count; row++) {
        const int32_t *pages = batch->pages[row->sequence];
        struct slot *slot = slot_at(w, pages, row->position);
        uint64_t before = row->position ? slot_at(w, pages, row->position - 1)->history
                                        : origin_of(client_with(w, pages));
        assert_int_not_equal(slot->step, w->steps);
        *slot = (struct slot){extend(before, row->token), w->steps};
    }
}

static void read_output(struct world *w, struct client *c, struct row row) {
    uint64_t history = origin_of(c);
    assert_int_equal(row.position, c->next_output++);
    for (int at = 0; at <= row.position; at++) {
        history = extend(history, c->tokens[at]);
        assert_int_equal(slot_at(w, c->pages, at)->history, history);
    }
    if (row.position < c->sequence.count - 1)
        return;
    c->tokens[c->sequence.count++] = (int32_t)(history >> 60);
    if (c->sequence.count == c->goal) {
        leave(w, c);
        w->finished++;
    }
}

/* Returns the number of rows. */
static int step(struct world *w) {
    struct plan plan = scheduler_plan(w->scheduler);
    const struct batch *batch = &plan.step.batch;
    w->steps++;
    w->preempted += plan.preempted;
    assert_in_range(batch->count, 0, w->limits.sequences + w->limits.prefill_rows);
    assert_in_range(plan.step.output_count, 0, scheduler_most_outputs(&w->limits));
    audit_pages(w);
    write_rows(w, batch);
    for (int i = 0; i < plan.step.output_count; i++)
        read_output(w, (struct client *)plan.owners[i], batch->rows[plan.step.outputs[i]]);
    audit_pages(w);
    return batch->count;
}

static int run_all(struct world *w) {
    int rows = 0;
    for (int steps = 0, more; (more = step(w)); steps++, rows += more)
        assert_in_range(steps, 0, 100 * LONGEST * CLIENTS);
    for (int i = 0; i < CLIENTS; i++)
        assert_int_equal(w->clients[i].goal, 0);
    assert_int_equal(page_pool_available(scheduler_pages(w->scheduler)), w->limits.pages);
    return rows;
}

static void arrive_at_random(struct world *w, int index, uint64_t *seed) {
    const struct text text = {random_int(seed, 1, 100), random_int(seed, 0, 200),
                              random_int(seed, 1, 3), random_int(seed, 1, 50)};
    struct client *c = arrive(w, index, text, random_int(seed, 1, 120));
    c->sequence.salt.digest[0] = !random_int(seed, 0, 4);
    if (!random_int(seed, 0, 4))
        c->next_output = c->sequence.logits_from = 0;
}

static void random_traffic_under_pressure(void **state) {
    (void)state;
    int preempted = 0, reused = 0;
    for (uint64_t round = 0; round < 60; round++) {
        uint64_t seed = round;
        struct world *w = world_new((struct scheduler_limits){
            random_int(&seed, 1, 8), random_int(&seed, 1, 90), .pages = random_int(&seed, 7, 24)});
        for (int i = 0; i < 1500; i++) {
            int index = random_int(&seed, 0, CLIENTS - 1);
            if (!w->clients[index].goal)
                arrive_at_random(w, index, &seed);
            else if (!random_int(&seed, 0, round % 2 ? 60 : 4))
                leave(w, &w->clients[index]);
            step(w);
        }
        run_all(w);
        assert_true(w->finished > 0);
        preempted += w->preempted;
        reused += w->reused;
        world_free(w);
    }
    assert_in_range(preempted, 100, INT32_MAX);
    assert_in_range(reused, 10000, INT32_MAX);
}

static void a_long_prompt_does_not_stall_a_stream(void **state) {
    (void)state;
    struct world *w = world_new((struct scheduler_limits){4, 16, .pages = MOST_PAGES});
    const struct client *stream = arrive(w, 0, (struct text){3, .own = 1}, 100);
    assert_int_equal(step(w), 3);
    arrive(w, 1, (struct text){161, .own = 2}, 10);
    for (int i = 1; i <= 10; i++) {
        assert_int_equal(step(w), 17 + (i == 10));
        assert_int_equal(stream->sequence.count, 4 + i);
    }
    assert_int_equal(step(w), 2);
    world_free(w);
}

static void a_short_prompt_passes_a_long_one_without_stopping_it(void **state) {
    (void)state;
    struct world *w = world_new((struct scheduler_limits){4, 16, .pages = MOST_PAGES});
    const struct client *long_one = arrive(w, 0, (struct text){390, .own = 1}, 1);
    for (int i = 1; i <= 20; i++) {
        arrive(w, 1, (struct text){9, .own = 1 + i}, 1);
        step(w);
        assert_int_equal(w->finished, i);
        assert_int_equal(long_one->sequence.computed, 8 * i);
    }
    world_free(w);
}

static void a_prefix_is_computed_once_however_its_requests_arrive(void **state) {
    (void)state;
    struct world *w = world_new((struct scheduler_limits){8, 50, .pages = MOST_PAGES});
    for (int i = 0; i < CLIENTS; i++)
        arrive(w, i, (struct text){330, 320, 1, 1 + i}, 1);
    assert_int_equal(run_all(w), 320 + CLIENTS * 10);
    assert_int_equal(w->clients[0].sequence.reused, 0);
    assert_int_equal(w->clients[1].sequence.reused, 320);
    arrive(w, 0, (struct text){330, 320, 1, 99}, 1);
    assert_int_equal(run_all(w), 10);
    arrive(w, 0, (struct text){330, 320, 1, 99}, 1)->sequence.salt.digest[0] = 1;
    assert_int_equal(run_all(w), 330);
    world_free(w);
}

static void a_follower_finishes_the_prefix_of_a_cancelled_leader(void **state) {
    (void)state;
    struct world *w = world_new((struct scheduler_limits){8, 50, .pages = MOST_PAGES});
    struct client *leader = arrive(w, 0, (struct text){330, 320, 1, 1}, 1);
    arrive(w, 1, (struct text){330, 320, 1, 2}, 1);
    assert_int_equal(step(w), 50);
    leave(w, leader);
    assert_int_equal(run_all(w), 280);
    world_free(w);
}

static void an_answer_is_cached_for_the_next_turn(void **state) {
    (void)state;
    struct world *w = world_new((struct scheduler_limits){8, 512, .pages = MOST_PAGES});
    struct client *first = arrive(w, 0, (struct text){10, .own = 1}, 90);
    run_all(w);
    struct client *second = arrive(w, 1, (struct text){110, .own = 2}, 1);
    memcpy(second->tokens, first->tokens, 100 * sizeof(int32_t));
    assert_int_equal(run_all(w), 110 - 96);
    world_free(w);
}

static void the_cache_forgets_the_oldest_text_from_its_end(void **state) {
    (void)state;
    struct world *w = world_new((struct scheduler_limits){1, 512, .pages = 9});
    const int rows[] = {129, 129, 33, 1, 33}, texts[] = {1, 2, 3, 2, 1};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        arrive(w, 0, (struct text){i == 2 ? 33 : 129, .own = texts[i]}, 1);
        assert_int_equal(run_all(w), rows[i]);
    }
    world_free(w);
}

static void a_thrifty_pool_leaves_most_memory_untouched(void **state) {
    (void)state;
    for (int thrifty = 0; thrifty < 2; thrifty++) {
        struct world *w = world_new((struct scheduler_limits){1, 512, MOST_PAGES, thrifty});
        for (int i = 1; i <= 100; i++) {
            arrive(w, 0, (struct text){321, .own = i}, 1);
            run_all(w);
        }
        assert_in_range(w->highest_page, thrifty ? 256 : MOST_PAGES - 1,
                        thrifty ? 280 : MOST_PAGES);
        world_free(w);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_traffic_under_pressure),
        cmocka_unit_test(a_long_prompt_does_not_stall_a_stream),
        cmocka_unit_test(a_short_prompt_passes_a_long_one_without_stopping_it),
        cmocka_unit_test(a_prefix_is_computed_once_however_its_requests_arrive),
        cmocka_unit_test(a_follower_finishes_the_prefix_of_a_cancelled_leader),
        cmocka_unit_test(an_answer_is_cached_for_the_next_turn),
        cmocka_unit_test(the_cache_forgets_the_oldest_text_from_its_end),
        cmocka_unit_test(a_thrifty_pool_leaves_most_memory_untouched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
