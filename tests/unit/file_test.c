#include "lib/base/file.h"

#include <fcntl.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/scratch.h"

static void reading_appends_up_to_the_limit(void **state) {
    static const char zeros[200000];
    const char *path = scratch_write(*state, "zeros", zeros, sizeof zeros);
    struct buf text = {0};
    struct error err;
    buf_add_char(&text, 'x');
    assert_succeeds(file_read(path, sizeof zeros, &text, &err), err);
    assert_int_equal(text.length, sizeof zeros + 1);
    assert_fails_with(file_read(path, sizeof zeros - 1, &text, &err), err, "199999 bytes");
    assert_fails_with(file_read("/dev/zero", 10, &text, &err), err, "larger than the limit");
    assert_fails_with(file_read(scratch_path(*state, "no"), 10, &text, &err), err, "No such file");
    assert_fails_with(file_read(scratch_root(*state), 10, &text, &err), err, "Is a directory");
    buf_release(&text);
}

static void reading_at_an_offset_is_all_or_nothing(void **state) {
    int fd = open(scratch_write_text(*state, "digits", "0123456789"), O_RDONLY);
    char bytes[4];
    assert_true(file_read_at(fd, bytes, sizeof bytes, 6));
    assert_memory_equal(bytes, "6789", sizeof bytes);
    assert_false(file_read_at(fd, bytes, sizeof bytes, 7));
    assert_int_equal(errno, ENODATA);
    close(fd);
}

static void text_loses_its_bom_and_crlf(void **state) {
    (void)state;
    struct buf text = {0};
    struct error err;
    assert_succeeds(file_clean_text(&text, "empty", &err), err);
    buf_add_str(&text, "\xEF\xBB\xBFone\r\ntwo\rthree\r");
    assert_succeeds(file_clean_text(&text, "in.txt", &err), err);
    assert_string_equal(buf_str(&text), "one\ntwo\rthree\r");
    buf_add_char(&text, '\xFF');
    assert_fails_with(file_clean_text(&text, "in.txt", &err), err, "in.txt: line 2");
    buf_release(&text);
}

static void a_full_disk_fails_the_write(void **state) {
    (void)state;
    int fd = open("/dev/full", O_WRONLY);
    assert_false(file_write_all(fd, "x", 1));
    assert_int_equal(errno, ENOSPC);
    close(fd);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(reading_appends_up_to_the_limit),
        scratch_test(reading_at_an_offset_is_all_or_nothing),
        cmocka_unit_test(text_loses_its_bom_and_crlf),
        cmocka_unit_test(a_full_disk_fails_the_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
