#include "lib/base/line_reader.h"

#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "tests/support/check.h"

static struct line expect(struct line_reader *reader, const char *text) {
    struct line line;
    struct error err;
    assert_int_equal(line_reader_next(reader, &line, 0, &err), LINE_READ);
    assert_string_equal(line.text, text);
    assert_int_equal(line.length, strlen(text));
    return line;
}

static enum line_step next_step(struct line_reader *reader) {
    return line_reader_next(reader, &(struct line){0}, 0, &(struct error){0});
}

static void a_line_comes_as_soon_as_it_is_whole(void **state) {
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    struct line_reader reader = {ends[0], "pipe", .limit = 100};
    file_write_all(ends[1], "\xEF\xBB\xBFone\r\n\ntw", 11);
    assert_true(expect(&reader, "one").ended);
    expect(&reader, "");
    assert_int_equal(next_step(&reader), LINE_PENDING);
    file_write_all(ends[1], "o", 1);
    close(ends[1]);
    assert_false(expect(&reader, "two").ended);
    assert_int_equal(reader.number, 3);
    assert_int_equal(reader.offset, 12);
    assert_int_equal(next_step(&reader), LINE_END);
    line_reader_release(&reader);
    close(ends[0]);
}

static void a_line_past_the_limit_is_skipped_in_bounded_memory(void **state) {
    (void)state;
    enum { HUGE = 10 << 20 };
    struct line_reader reader = {memfd_create("lines", 0), "file", .limit = 3};
    assert_int_equal(pwrite(reader.fd, "\nabc\nabcd\n", 10, HUGE), 10);
    assert_true(expect(&reader, "").too_long);
    assert_int_equal(reader.offset, HUGE + 1);
    assert_false(expect(&reader, "abc").too_long);
    assert_true(expect(&reader, "").too_long);
    assert_int_equal(next_step(&reader), LINE_END);
    assert_in_range(reader.held.capacity, 1, 1 << 18);
    line_reader_release(&reader);
    close(reader.fd);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_comes_as_soon_as_it_is_whole),
        cmocka_unit_test(a_line_past_the_limit_is_skipped_in_bounded_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
