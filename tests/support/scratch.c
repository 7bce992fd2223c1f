#include "tests/support/scratch.h"

#include <endian.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/util.h"
#include "lib/store/path.h"
#include "tests/support/check.h"

struct kept_path {
    struct kept_path *next;
    char text[PATH_MAX];
};

struct scratch {
    char root[PATH_MAX];
    struct kept_path *paths;
};

struct scratch *scratch_new(void) {
    struct scratch *scratch = test_calloc(1, sizeof *scratch);
    snprintf(scratch->root, PATH_MAX, "%s/met-test-XXXXXX", env_or("TMPDIR", "/tmp"));
    assert_non_null(mkdtemp(scratch->root));
    return scratch;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void scratch_free(struct scratch *scratch) {
    assert_int_equal(nftw(scratch->root, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
    for (struct kept_path *path = scratch->paths, *next; path; path = next) {
        next = path->next;
        free(path);
    }
    test_free(scratch);
}

int scratch_setup(void **state) {
    *state = scratch_new();
    return 0;
}

int scratch_teardown(void **state) {
    scratch_free(*state);
    return 0;
}

const char *scratch_root(const struct scratch *scratch) {
    return scratch->root;
}

const char *scratch_path(struct scratch *scratch, const char *name) {
    struct error err;
    struct kept_path *path = malloc(sizeof *path);
    if (!path)
        abort();
    path->next = scratch->paths;
    scratch->paths = path;
    assert_true(path_format(path->text, &err, "%s/%s", scratch->root, name));
    return path->text;
}

const char *scratch_write(struct scratch *scratch, const char *name, const void *bytes,
                          size_t length) {
    struct error err;
    const char *path = scratch_path(scratch, name);
    assert_true(path_make_parents(path, &err));
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_true(!length || fwrite(bytes, length, 1, file) == 1);
    assert_int_equal(fclose(file), 0);
    return path;
}

const char *scratch_write_text(struct scratch *scratch, const char *name, const char *text) {
    return scratch_write(scratch, name, text, strlen(text));
}

const char *scratch_write_safetensors(struct scratch *scratch, const char *name, const char *header,
                                      const void *data, size_t length) {
    struct buf file = {0};
    uint64_t header_length = htole64(strlen(header));
    buf_add(&file, &header_length, sizeof header_length);
    buf_add_str(&file, header);
    buf_add(&file, data, length);
    assert_false(file.failed);
    const char *path = scratch_write(scratch, name, file.data, file.length);
    buf_release(&file);
    return path;
}
