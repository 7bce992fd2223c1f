/* A model in a directory. Its links are followed: a hub snapshot is made of them. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/store/path.h"
#include "lib/store/source_kinds.h"

static void *directory_open(const char *name, struct error *err) {
    char *root = strdup(name);
    if (!root)
        error_memory(err);
    return root;
}

static bool directory_has(void *root, const char *file) {
    char path[PATH_MAX];
    struct error ignored;
    return path_format(path, &ignored, "%s/%s", (char *)root, file) && !access(path, F_OK);
}

static bool directory_find(void *root, const char *file, struct extent *extent, struct error *err) {
    char path[PATH_MAX];
    return path_format(path, err, "%s/%s", (char *)root, file) && path_open(path, extent, err);
}

const struct source_kind source_directory = {directory_open, directory_has, directory_find, free};
