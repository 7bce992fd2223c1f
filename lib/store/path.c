#include "lib/store/path.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/file.h"

/* Whether a part of a path is "", "." or "..". */
static bool is_special(const char *part, size_t length) {
    return length <= 2 && strspn(part, ".") >= length;
}

bool path_is_plain(const char *path) {
    for (size_t length;; path += length + 1) {
        length = strcspn(path, "/");
        if (is_special(path, length))
            return false;
        if (!path[length])
            return true;
    }
}

bool path_normalize(char *path) {
    if (*path == '/')
        return false;
    size_t kept = 0;
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (!is_special(part, length)) {
            if (kept)
                path[kept++] = '/';
            memmove(path + kept, part, length);
            kept += length;
        } else if (length == 2) {
            if (!kept)
                return false;
            const char *slash = memrchr(path, '/', kept);
            kept = slash ? (size_t)(slash - path) : 0;
        }
        part += length;
    }
    path[kept] = '\0';
    return true;
}

bool path_is_within(const char *real, const char *outer) {
    size_t length = strlen(outer);
    return !strncmp(real, outer, length) && (!real[length] || real[length] == '/');
}

bool path_format(char path[PATH_MAX], struct error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path, PATH_MAX, format, args);
    va_end(args);
    return length < PATH_MAX || error_fail(err, "the path '%.200s...' is too long", path);
}

static bool check_absent(const char *path, struct error *err) {
    struct stat status;
    if (errno != ENOENT && errno != ENOTDIR)
        return error_errno(err, "cannot open '%s'", path);
    if (!lstat(path, &status))
        return error_fail(err, "'%s' is a link to a file that does not exist; copy it with 'cp -L'",
                          path);
    return true;
}

bool path_open(const char *path, struct extent *extent, struct error *err) {
    *extent = (struct extent){.fd = -1};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return check_absent(path, err);
    struct stat status;
    if (fstat(fd, &status) || !S_ISREG(status.st_mode)) {
        close(fd);
        return error_fail(err, "'%s' is not a regular file", path);
    }
    *extent = (struct extent){.fd = fd, .size = (uint64_t)status.st_size};
    return true;
}

bool path_make_parents(const char *path, struct error *err) {
    char folder[PATH_MAX];
    if (!path_format(folder, err, "%s", path))
        return false;
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(folder, 0777) && errno != EEXIST)
            return error_errno(err, "cannot create '%s'", folder);
    }
    return true;
}

bool path_replace(const char *path, const void *bytes, size_t length, struct error *err) {
    char aside[PATH_MAX];
    if (!path_make_parents(path, err) || !path_format(aside, err, "%s.%d.tmp", path, gettid()))
        return false;
    int fd = open(aside, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_errno(err, "cannot create '%s'", aside);
    bool written = file_write_all(fd, bytes, length);
    if (!close(fd) && written && !rename(aside, path))
        return true;
    error_errno(err, "cannot write '%s'", path);
    unlink(aside);
    return false;
}
