#include "lib/base/buf.h"

#include <stdlib.h>

#include "tests/support/check.h"

static void additions_stay_terminated(void **state) {
    (void)state;
    struct buf buf = {0};
    assert_string_equal(buf_str(&buf), "");
    buf_add_str(&buf, "one");
    buf_add_char(&buf, ' ');
    buf_printf(&buf, "%s %d", "two", 3);
    assert_string_equal(buf_str(&buf), "one two 3");
    buf_drop_front(&buf, 4);
    buf_set_length(&buf, 3);
    assert_string_equal(buf_str(&buf), "two");
    buf_printf(&buf, "%5000d", 1);
    assert_int_equal(strlen(buf_str(&buf)), 5003);
    buf_release(&buf);
    assert_int_equal(buf.length, 0);
}

static void a_failure_sticks_and_keeps_the_contents(void **state) {
    (void)state;
    struct buf buf = {0};
    struct error err;
    buf_add_str(&buf, "kept");
    assert_false(buf_reserve(&buf, SIZE_MAX - 4));
    buf_add_str(&buf, "lost");
    assert_string_equal(buf_str(&buf), "kept");
    assert_fails_with(buf_check(&buf, &err), err, "out of memory");
    buf_release(&buf);
    assert_succeeds(buf_check(&buf, &err), err);
}

static void arrays_keep_their_items_as_they_grow(void **state) {
    (void)state;
    size_t *items = NULL, capacity = 0, count = 0;
    for (; count < 1000 && array_reserve(items, capacity, count + 1); count++)
        items[count] = count;
    assert_int_equal(count, 1000);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(items[i], i);
    free(items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(additions_stay_terminated),
        cmocka_unit_test(a_failure_sticks_and_keeps_the_contents),
        cmocka_unit_test(arrays_keep_their_items_as_they_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
