#include "lib/base/progress.h"

#include "tests/support/check.h"

static void assert_says(uint64_t first, uint64_t done, uint64_t total, const char *expected) {
    struct progress meter;
    char text[128];
    progress_start(&meter, "loading", "weights", first, total);
    progress_update(&meter, done);
    progress_describe(&meter, 10, text, sizeof text);
    assert_string_equal(text, expected);
}

static void it_gives_share_rate_and_time_left(void **state) {
    (void)state;
    assert_says(0, 300000000, 1200000000, "25% of 1.2 GB, 30.0 MB/s, 0:30 left");
    assert_says(0, 10000, 3671000, "0% of 3.7 MB, 1.0 kB/s, 1:01:01 left");
}

static void resumed_bytes_do_not_count_in_the_rate(void **state) {
    (void)state;
    assert_says(800000, 900000, 1000000, "90% of 1.0 MB, 10.0 kB/s, 0:10 left");
    assert_says(800000, 0, 1000000, "0% of 1.0 MB, 0.0 kB/s");
}

static void an_unknown_total_gives_the_bytes_so_far(void **state) {
    (void)state;
    assert_says(0, 5000000, 0, "5.0 MB, 500.0 kB/s");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_gives_share_rate_and_time_left),
        cmocka_unit_test(resumed_bytes_do_not_count_in_the_rate),
        cmocka_unit_test(an_unknown_total_gives_the_bytes_so_far),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
