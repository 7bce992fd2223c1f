#include "lib/base/json.h"

#include "lib/base/util.h"
#include "tests/support/check.h"

static cJSON *parse(const char *text) {
    struct error err;
    cJSON *root = json_parse(text, strlen(text), 1000, &err);
    assert_succeeds(root, err);
    return root;
}

/* Frees `node`. */
static void assert_prints(cJSON *node, const char *expected) {
    struct buf out = {0};
    json_print(node, false, &out);
    assert_string_equal(buf_str(&out), expected);
    buf_release(&out);
    cJSON_Delete(node);
}

static void what_rfc_8259_forbids_is_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "invalid JSON"},
        {"[1,]", "invalid JSON"},
        {"[NaN]", "invalid JSON"},
        {"[+1]", "invalid JSON"},
        {"[.5]", "invalid JSON"},
        {"\"\\ud800\"", "invalid JSON"},
        {"[1,\f2]", "control character"},
        {"[\n01]", "line 2: invalid number"},
        {"1.", "invalid number"},
        {"1e+", "invalid number"},
        {"-", "invalid number"},
        {"\"a\tb\"", "control character"},
        {"\"\\u12G4\"", "four hexadecimal digits"},
        {"\"open\\", "ends inside a string"},
        {"\"\xC0\x80\"", "invalid UTF-8"},
        {"{\"a\": [1", "cut off"},
        {"{}\n\n{}", "line 3: more text follows"},
        {"[{\"a\":1,\"\\u0061\":2}]", "'a' appears twice"},
        {"{\"a\":0,\"b\":0,\"c\":0,\"d\":0,\"e\":0,\"f\":0,\"g\":0,\"h\":0,\"c\":0}",
         "'c' appears"},
    };
    struct error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails_with(json_parse(cases[i][0], strlen(cases[i][0]), 100, &err), err,
                          cases[i][1]);
    assert_fails_with(json_parse_object("[]", 2, 100, &err), err, "expected a JSON object");
}

static void depth_and_size_are_bounded(void **state) {
    (void)state;
    char text[2 * JSON_MAX_DEPTH + 1] = "";
    struct error err;
    memset(text, '[', JSON_MAX_DEPTH);
    memset(text + JSON_MAX_DEPTH, ']', JSON_MAX_DEPTH);
    assert_prints(parse(text), text);
    text[JSON_MAX_DEPTH] = '[';
    assert_fails_with(json_parse(text, strlen(text), 1000, &err), err, "nested");
    assert_fails_with(json_parse("[1,2,3,4]", 9, 3, &err), err, "limit of 3");
}

static void numbers_and_nuls_survive_a_round_trip(void **state) {
    (void)state;
    const char *text = "{\"a\\u0000b\":\"\\u0000\\\\u0000\",\"n\":[1.0,1e3,-7,9007199254740993]}";
    assert_prints(parse(text), text);
    assert_prints(parse("\xEF\xBB\xBF [ true ] \r\n"), "[true]");
    assert_prints(json_new_int(INT64_MIN), "-9223372036854775808");
    assert_prints(json_new_text("a\0", 2), "\"a\\u0000\"");
}

static void strings_unpack_with_their_nuls(void **state) {
    (void)state;
    cJSON *root = parse("\"a\\u0000b\"");
    struct buf out = {0};
    json_unpack_string(cJSON_GetStringValue(root), &out);
    assert_int_equal(out.length, 3);
    assert_memory_equal(buf_str(&out), "a\0b", 3);
    buf_release(&out);
    cJSON_Delete(root);
}

static void integers_are_exact(void **state) {
    (void)state;
    cJSON *root = parse("{\"max\": 9223372036854775807, \"over\": 9223372036854775808,"
                        " \"float\": 2.0, \"half\": 0.5}");
    int64_t value = 0;
    assert_true(json_to_int(json_get(root, "max"), &value) && value == INT64_MAX);
    assert_false(json_to_int(json_get(root, "over"), &value));
    assert_false(json_to_int(json_get(root, "half"), &value));
    assert_true(json_to_int(json_get(root, "float"), &value) && value == 2);
    assert_false(json_is_integer(json_get(root, "float")));
    assert_true(json_is_integer(json_get(root, "over")));
    cJSON_Delete(root);
}

static void typed_members_keep_defaults_and_name_the_key(void **state) {
    (void)state;
    cJSON *root = parse("{\"n\": 5, \"none\": null, \"huge\": 1e999, \"on\": true}");
    struct error err;
    int whole = 3;
    bool flag = false;
    double number = 0;
    const char *text = NULL;
    assert_true(json_read_int(root, "none", 0, 9, &whole, &err) && whole == 3);
    assert_true(json_read_int(root, "N", 0, 9, &whole, &err) && whole == 3);
    assert_true(json_read_int(root, "n", 0, 9, &whole, &err) && whole == 5);
    assert_true(json_read_bool(root, "on", &flag, &err) && flag);
    assert_fails_with(json_read_int(root, "n", 0, 4, &whole, &err), err, "from 0 to 4");
    assert_fails_with(json_read_bool(root, "n", &flag, &err), err, "'n' must be true or false");
    assert_fails_with(json_read_number(root, "huge", &number, &err), err,
                      "'huge' must be a finite");
    assert_fails_with(json_read_string(root, "n", &text, &err), err, "'n' must be a string");
    cJSON_Delete(root);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_rfc_8259_forbids_is_refused),
        cmocka_unit_test(depth_and_size_are_bounded),
        cmocka_unit_test(numbers_and_nuls_survive_a_round_trip),
        cmocka_unit_test(strings_unpack_with_their_nuls),
        cmocka_unit_test(integers_are_exact),
        cmocka_unit_test(typed_members_keep_defaults_and_name_the_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
