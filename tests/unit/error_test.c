#include "lib/base/error.h"

#include "lib/base/utf8.h"
#include "tests/support/check.h"

static void context_goes_first_and_keeps_the_kind(void **state) {
    (void)state;
    struct error err;
    assert_false(error_usage(&err, "bad value %d", 7));
    assert_false(error_prefix(&err, "option '%s'", "-n"));
    assert_string_equal(err.message, "option '-n': bad value 7");
    assert_int_equal(err.kind, ERROR_USAGE);
}

static void errno_is_spelled_out(void **state) {
    (void)state;
    struct error err;
    errno = ENOENT;
    assert_false(error_errno(&err, "cannot open '%s'", "a\nb"));
    assert_string_equal(err.message, "cannot open 'a?b': No such file or directory");
    assert_int_equal(err.kind, ERROR_FAILED);
}

static void a_long_message_is_cut_to_valid_text(void **state) {
    (void)state;
    struct error err;
    size_t room = sizeof err.message - 1;
    assert_false(error_fail(&err, "%*s€", (int)room - 1, ""));
    assert_int_equal(utf8_valid_prefix(err.message, strlen(err.message)), room);
    assert_false(error_prefix(&err, "context"));
    assert_int_equal(strlen(err.message), room);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(context_goes_first_and_keeps_the_kind),
        cmocka_unit_test(errno_is_spelled_out),
        cmocka_unit_test(a_long_message_is_cut_to_valid_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
