#include "lib/quant/factor.h"

#include <math.h>
#include <stdlib.h>

#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/tiers.h"

enum { SIZE = 150, TOKENS = 40 }; /* two blocks and a part, and far from full rank */

static float gram[SIZE][SIZE];
static const struct rows gram_rows = {gram[0], SIZE};

static void make_gram(uint64_t seed) {
    memset(gram, 0, sizeof gram);
    for (int t = 0; t < TOKENS; t++) {
        float x[SIZE];
        for (int i = 0; i < SIZE; i++)
            x[i] = random_float(&seed) * (float)(1 + i % 7);
        for (int i = 0; i < SIZE; i++)
            for (int j = 0; j < SIZE; j++)
                gram[i][j] += x[i] * x[j];
    }
}

/* Solves for random values, and checks the answer by multiplying. Returns the damping. */
static float solve(const struct cpu_tier *tier, int threads, struct line sorted[SIZE]) {
    struct machine machine = {tier, pool_new(threads)};
    struct factor factor;
    struct error err;
    struct line values[SIZE];
    uint64_t seed = 2;
    for (int k = 0; k < SIZE; k++)
        EACH_LANE(i)
            values[k].lane[i] = random_float(&seed);
    assert_succeeds(factor_init(&factor, machine, gram_rows, SIZE, 0, &err), err);
    factor_sort(&factor, values, 1, sorted);
    factor_solve(&factor, sorted, 1);
    for (int place = 0; place < SIZE; place++)
        EACH_LANE(i) {
            const int k = factor.order[place];
            double sum = factor.ridge[k] * sorted[place].lane[i];
            for (int other = 0; other < SIZE; other++)
                sum += (double)gram[k][factor.order[other]] * sorted[other].lane[i];
            assert_true(fabs(sum - values[k].lane[i]) < 1e-3);
        }
    const float damping = factor.damping;
    factor_release(&factor);
    pool_free(machine.pool);
    return damping;
}

static void every_tier_solves_with_the_same_bits(void **state) {
    (void)state;
    struct line expected[SIZE], got[SIZE];
    make_gram(1);
    assert_true(solve(cpu_tier_find("ref"), 1, expected) == USUAL_DAMPING);
    for (int i = 0; i < VECTOR_TIERS; i++) {
        const struct cpu_tier *tier = tier_or_emulation(vector_tier_names[i]);
        if (tier) {
            solve(tier, 1 + i, got);
            assert_memory_equal(got, expected, sizeof got);
        }
    }
}

static void an_indefinite_matrix_raises_the_damping(void **state) {
    (void)state;
    struct line solution[SIZE];
    make_gram(1);
    for (int i = 0; i < SIZE; i++)
        gram[i][i] -= 8; /* 3% of the mean */
    assert_true(solve(cpu_tier_find("auto"), 1, solution) == USUAL_DAMPING * 10);
}

static void a_hopeless_matrix_is_an_error(void **state) {
    (void)state;
    struct machine machine = {cpu_tier_find("auto"), pool_new(1)};
    struct factor factor;
    struct error err;
    make_gram(1);
    gram[100][3] = NAN;
    assert_fails_with(factor_init(&factor, machine, gram_rows, SIZE, 0, &err), err, "no damping");
    factor_release(&factor);
    pool_free(machine.pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tier_solves_with_the_same_bits),
        cmocka_unit_test(an_indefinite_matrix_raises_the_damping),
        cmocka_unit_test(a_hopeless_matrix_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
