#include "lib/base/map.h"

#include <stdio.h>

#include "tests/support/check.h"

static void keys_are_bytes(void **state) {
    (void)state;
    struct map map = {0};
    assert_int_equal(map_get(&map, "", 0), MAP_ABSENT);
    for (size_t length = 0; length <= 3; length++)
        assert_true(map_put(&map, "a\0b", length, length));
    for (size_t length = 0; length <= 3; length++)
        assert_int_equal(map_get(&map, "a\0b", length), length);
    assert_int_equal(map_get(&map, "a\0c", 3), MAP_ABSENT);
    map_release(&map);
}

static void a_second_put_replaces(void **state) {
    (void)state;
    struct map map = {0};
    assert_true(map_put(&map, "key", 3, 1) && map_put(&map, "key", 3, 2));
    assert_int_equal(map.count, 1);
    assert_int_equal(map_get(&map, "key", 3), 2);
    map_release(&map);
}

static void entries_survive_growth(void **state) {
    (void)state;
    enum { COUNT = 20000 };
    static char keys[COUNT][8];
    struct map map = {0};
    for (size_t i = 0; i < COUNT; i++) {
        size_t length = (size_t)snprintf(keys[i], sizeof keys[i], "%zu", i);
        assert_int_equal(map_get(&map, keys[i], length), MAP_ABSENT);
        assert_true(map_put(&map, keys[i], length, i));
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(map_get(&map, keys[i], strlen(keys[i])), i);
    map_release(&map);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_are_bytes),
        cmocka_unit_test(a_second_put_replaces),
        cmocka_unit_test(entries_survive_growth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
