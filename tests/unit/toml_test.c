/* The shape of the tree. tests/python/test_toml.py compares values with tomllib. */
#include "lib/base/toml.h"

#include "tests/support/check.h"

static void integers_and_floats_stay_apart(void **state) {
    (void)state;
    const char *text = "[sampling]\nseed = 9007199254740993\ntemperature = 1.0\n";
    struct error err;
    cJSON *root = toml_parse(text, strlen(text), &err);
    assert_succeeds(root, err);
    const cJSON *sampling = json_get(root, "sampling");
    int64_t seed = 0;
    assert_true(json_to_int(json_get(sampling, "seed"), &seed));
    assert_int_equal(seed, 9007199254740993);
    assert_true(cJSON_IsNumber(json_get(sampling, "temperature")));
    assert_false(json_is_integer(json_get(sampling, "temperature")));
    cJSON_Delete(root);
}

static void no_text_is_an_empty_object(void **state) {
    (void)state;
    struct error err;
    cJSON *root = toml_parse(NULL, 0, &err);
    assert_true(cJSON_IsObject(root));
    assert_int_equal(cJSON_GetArraySize(root), 0);
    cJSON_Delete(root);
}

static void only_the_given_length_is_read(void **state) {
    (void)state;
    struct error err;
    assert_fails_with(toml_parse("\na = 'x'", 7, &err), err, "line 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_and_floats_stay_apart),
        cmocka_unit_test(no_text_is_an_empty_object),
        cmocka_unit_test(only_the_given_length_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
