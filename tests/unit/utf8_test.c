#include "lib/base/utf8.h"

#include "lib/base/util.h"
#include "tests/support/check.h"

/* The edges of Table 3-7 of the Unicode Standard, "Well-Formed UTF-8 Byte Sequences". */
static void validity_follows_the_standard(void **state) {
    (void)state;
    static const char *const valid[] = {
        "\x7F",         "\xC2\x80",         "\xE0\xA0\x80",    "\xED\x9F\xBF",
        "\xEF\xBF\xBF", "\xF0\x90\x80\x80", "\xF4\x8F\xBF\xBF"};
    static const char *const invalid[] = {"\x80",
                                          "\xC1\xBF",
                                          "\xE0\x9F\xBF",
                                          "\xED\xA0\x80",
                                          "\xF0\x8F\xBF\xBF",
                                          "\xF4\x90\x80\x80",
                                          "\xF5\x80\x80\x80",
                                          "\xE2\x82",
                                          "\xE2\x82z"};
    for (size_t i = 0; i < COUNT_OF(valid); i++)
        assert_int_equal(utf8_valid_prefix(valid[i], strlen(valid[i])), strlen(valid[i]));
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        assert_int_equal(utf8_valid_prefix(invalid[i], strlen(invalid[i])), 0);
}

static void a_bad_byte_is_found_at_any_alignment(void **state) {
    (void)state;
    char text[27];
    for (size_t at = 0; at < sizeof text; at++) {
        memset(text, 'a', sizeof text);
        text[at] = '\xFF';
        assert_int_equal(utf8_valid_prefix(text, sizeof text), at);
    }
}

static void the_check_gives_line_and_byte(void **state) {
    (void)state;
    struct error err;
    assert_fails_with(utf8_check("a\nb\n\xE9!", 6, &err), err, "line 3: invalid UTF-8 (byte 0xE9)");
}

static void printable_text_cannot_drive_a_terminal(void **state) {
    (void)state;
    char text[] = "é\033[2J\n\xC2\x9B\xFF€";
    utf8_make_printable(text);
    assert_string_equal(text, "é?[2J????€");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(validity_follows_the_standard),
        cmocka_unit_test(a_bad_byte_is_found_at_any_alignment),
        cmocka_unit_test(the_check_gives_line_and_byte),
        cmocka_unit_test(printable_text_cannot_drive_a_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
