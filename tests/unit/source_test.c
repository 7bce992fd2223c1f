/* Directories and paths. Archives and the hub are tested from tests/python. */
#include "lib/store/source.h"

#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/util.h"
#include "lib/store/path.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

static struct source *open_source(const char *name) {
    struct error err;
    struct source *source = source_open(name, &err);
    assert_succeeds(source, err);
    return source;
}

static void an_absent_file_is_no_error(void **state) {
    struct source *source = open_source(scratch_root(*state));
    struct error err;
    struct extent extent;
    struct buf text = {0};
    cJSON *json;
    bool found;
    assert_true(source_find(source, "a/b", &extent, &err) && extent.fd == -1);
    assert_true(source_read_text(source, "a", 10, &text, &found, &err) && !found);
    assert_true(source_read_json(source, "a", 10, &json, &err) && !json);
    assert_false(source_has(source, "a"));
    source_close(source);
}

static void text_is_cleaned_and_bounded(void **state) {
    scratch_write_text(*state, "m/chat.jinja", "a\r\nb");
    scratch_write_text(*state, "m/latin1", "\n\xE9");
    struct source *source = open_source(scratch_path(*state, "m//"));
    struct error err;
    struct buf text = {0};
    bool found;
    assert_succeeds(source_read_text(source, "chat.jinja", 4, &text, &found, &err), err);
    assert_string_equal(buf_str(&text), "a\nb");
    assert_fails_with(source_read_text(source, "chat.jinja", 3, &text, &found, &err), err,
                      "/m/chat.jinja: larger than the limit of 3 bytes");
    assert_fails_with(source_read_text(source, "latin1", 9, &text, &found, &err), err,
                      "/m/latin1: line 2");
    buf_release(&text);
    source_close(source);
}

static void json_must_be_an_object(void **state) {
    scratch_write_text(*state, "good.json", "{\"a\": true}");
    scratch_write_text(*state, "list.json", "[]");
    scratch_write_text(*state, "empty.json", "");
    struct source *source = open_source(scratch_root(*state));
    struct error err;
    cJSON *json;
    assert_succeeds(source_read_json(source, "good.json", 99, &json, &err), err);
    assert_true(cJSON_IsTrue(json_get(json, "a")));
    cJSON_Delete(json);
    assert_fails_with(source_read_json(source, "list.json", 99, &json, &err), err,
                      "list.json: expected a JSON object");
    assert_fails_with(source_read_json(source, "empty.json", 99, &json, &err), err,
                      "empty.json: line 1");
    source_close(source);
}

static void what_is_no_file_is_refused_without_waiting(void **state) {
    assert_int_equal(mkfifo(scratch_path(*state, "fifo"), 0600), 0);
    assert_int_equal(symlink("gone", scratch_path(*state, "dangling")), 0);
    scratch_write_text(*state, "folder/pointer", "version https://git-lfs.github.com/spec/v1\n");
    static const char *const cases[][2] = {
        {"fifo", "fifo' is not a regular file"},
        {"folder", "folder' is not a regular file"},
        {"dangling", "a link to a file that does not exist"},
        {"folder/pointer", "git lfs pull"},
        {"folder/../fifo", "leads outside"},
        {"/fifo", "leads outside"},
        {"", "leads outside"},
    };
    struct source *source = open_source(scratch_root(*state));
    struct error err;
    struct extent extent;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails_with(source_find(source, cases[i][0], &extent, &err), err, cases[i][1]);
    source_close(source);
}

static void a_missing_path_lists_the_forms_of_a_name(void **state) {
    struct error err;
    assert_fails_with(source_open(scratch_path(*state, "typo"), &err), err, "typo' does not exist");
    assert_fails_with(source_open("", &err), err, "hub id (org/name)");
}

static void paths_normalize_within_their_root(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"./a//b/", "a/b"}, {"a/b/../../c", "c"}, {"a/..", ""},        {".../..a", ".../..a"},
        {"..", NULL},       {"/a", NULL},         {"a/../../a", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char path[PATH_MAX];
        struct error err;
        assert_succeeds(path_format(path, &err, "%s", cases[i][0]), err);
        assert_int_equal(path_normalize(path), cases[i][1] != NULL);
        if (cases[i][1])
            assert_string_equal(path, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(an_absent_file_is_no_error),
        scratch_test(text_is_cleaned_and_bounded),
        scratch_test(json_must_be_an_object),
        scratch_test(what_is_no_file_is_refused_without_waiting),
        scratch_test(a_missing_path_lists_the_forms_of_a_name),
        cmocka_unit_test(paths_normalize_within_their_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
