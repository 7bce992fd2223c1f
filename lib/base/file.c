#include "lib/base/file.h"

#include <fcntl.h>
#include <unistd.h>

#include "lib/base/utf8.h"
#include "lib/base/util.h"

enum { READ_CHUNK = 1 << 16 };

bool file_read_fd(int fd, const char *name, size_t limit, struct buf *out, struct error *err) {
    size_t start = out->length;
    for (;;) {
        if (!buf_reserve(out, READ_CHUNK))
            return error_memory(err);
        ssize_t got = read(fd, out->data + out->length, READ_CHUNK);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return error_errno(err, "cannot read '%s'", name);
        if (got == 0)
            return true;
        buf_set_length(out, out->length + (size_t)got);
        if (out->length - start > limit)
            return error_fail(err, "'%s' is larger than the limit of %zu bytes", name, limit);
    }
}

bool file_read(const char *path, size_t limit, struct buf *out, struct error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot open '%s'", path);
    bool ok = file_read_fd(fd, path, limit, out, err);
    close(fd);
    return ok;
}

bool file_clean_text(struct buf *text, const char *name, struct error *err) {
    if (!utf8_check(text->data, text->length, err))
        return error_prefix(err, "%s", name);
    size_t kept = 0;
    for (size_t i = str_starts_with(buf_str(text), "\xEF\xBB\xBF") ? 3 : 0; i < text->length; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[kept++] = text->data[i];
    buf_set_length(text, kept);
    return true;
}

bool file_read_at(int fd, void *bytes, size_t length, uint64_t offset) {
    for (size_t done = 0; done < length;) {
        ssize_t got = pread(fd, (char *)bytes + done, length - done, (off_t)(offset + done));
        if (got < 0 && errno == EINTR)
            continue;
        if (got == 0)
            errno = ENODATA;
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

bool file_write_all(int fd, const void *bytes, size_t length) {
    for (const char *at = bytes; length;) {
        ssize_t written = write(fd, at, length);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return false;
        at += written;
        length -= (size_t)written;
    }
    return true;
}
