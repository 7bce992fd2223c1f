#include "lib/quant/journal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/util.h"
#include "lib/store/path.h"

enum { BLOCK_BYTES = 256 << 10 };

/* The start of KEY.state. The memory follows. */
struct header {
    uint64_t layers, length, layers_hash;
    uint64_t hash; /* of the above and the memory */
};

bool journal_open(struct journal *j, const char *folder, uint64_t key, struct error *err) {
    const bool existed = !access(folder, F_OK);
    if (!path_format(j->folder, err, "%s", folder) ||
        !path_format(j->layers_path, err, "%s/%016" PRIx64 ".layers", folder, key) ||
        !path_format(j->state_path, err, "%s/%016" PRIx64 ".state", folder, key) ||
        !path_format(j->aside_path, err, "%s.new", j->state_path) ||
        !path_make_parents(j->layers_path, err))
        return false;
    int fd = open(j->layers_path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_errno(err, "cannot create '%s'", j->layers_path);
    if (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        close(fd);
        return error_usage(err, "another met-quantize is doing the same work in '%s'", folder);
    }
    j->fd = fd;
    j->saved = !access(j->state_path, F_OK);
    j->keeps_folder = existed && !j->saved && !str_ends_with(folder, JOURNAL_SUFFIX);
    j->hash = XXH3_createState();
    return (j->hash && XXH3_64bits_reset(j->hash) == XXH_OK) || error_memory(err);
}

static uint64_t hash_state(const struct header *header, const struct iovec *memory, int count) {
    uint64_t hash = XXH3_64bits(header, offsetof(struct header, hash));
    for (int i = 0; i < count; i++)
        hash = XXH3_64bits_withSeed(memory[i].iov_base, memory[i].iov_len, hash);
    return hash;
}

static bool read_state(const struct journal *j, struct header *header, const struct iovec *memory,
                       int count) {
    struct extent file;
    struct error ignored;
    if (!path_open(j->state_path, &file, &ignored) || file.fd < 0)
        return false;
    uint64_t at = sizeof *header;
    bool ok = file_read_at(file.fd, header, sizeof *header, 0);
    for (int i = 0; ok && i < count; at += memory[i++].iov_len)
        ok = file_read_at(file.fd, memory[i].iov_base, memory[i].iov_len, at);
    close(file.fd);
    return ok && header->hash == hash_state(header, memory, count);
}

/* Passes the first `length` bytes to `writer`, or without one to the hash. */
static bool read_layers(const struct journal *j, uint64_t length, struct writer *writer,
                        struct error *err) {
    char block[BLOCK_BYTES];
    for (uint64_t at = 0; at < length; at += sizeof block) {
        size_t size = MIN(length - at, sizeof block);
        if (!file_read_at(j->fd, block, size, at))
            return error_errno(err, "cannot read '%s'", j->layers_path);
        if (!writer)
            XXH3_64bits_update(j->hash, block, size);
        else if (!writer_put(writer, block, size, err))
            return false;
    }
    return true;
}

bool journal_resume(struct journal *j, const struct iovec *memory, int count, struct writer *writer,
                    int *layers, struct error *err) {
    struct header header = {0};
    struct error ignored;
    *layers = 0;
    if (j->fd < 0)
        return true;
    if (j->saved &&
        !(read_state(j, &header, memory, count) && read_layers(j, header.length, NULL, &ignored) &&
          XXH3_64bits_digest(j->hash) == header.layers_hash)) {
        log_warning("the work saved in '%s' is damaged; starting again", j->folder);
        header = (struct header){0};
        j->saved = false;
        unlink(j->state_path);
        XXH3_64bits_reset(j->hash);
    }
    *layers = (int)header.layers;
    j->length = header.length;
    if (ftruncate(j->fd, (off_t)j->length))
        return error_errno(err, "cannot write '%s'", j->layers_path);
    return read_layers(j, j->length, writer, err);
}

bool journal_append(struct journal *j, const struct buf *bytes, struct error *err) {
    if (j->fd < 0)
        return true;
    XXH3_64bits_update(j->hash, bytes->data, bytes->length);
    j->length += bytes->length;
    return file_write_all(j->fd, bytes->data, bytes->length) ||
           error_errno(err, "cannot write '%s'", j->layers_path);
}

bool journal_save(struct journal *j, const struct iovec *memory, int count, int layers,
                  struct error *err) {
    if (j->fd < 0)
        return true;
    struct header header = {layers, j->length, XXH3_64bits_digest(j->hash), 0};
    header.hash = hash_state(&header, memory, count);
    int fd = open(j->aside_path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    bool ok = fd >= 0 && file_write_all(fd, &header, sizeof header);
    for (int i = 0; ok && i < count; i++)
        ok = file_write_all(fd, memory[i].iov_base, memory[i].iov_len);
    ok = (ok && !fdatasync(fd) && !fdatasync(j->fd) && !rename(j->aside_path, j->state_path)) ||
         error_errno(err, "cannot write '%s'", j->state_path);
    if (fd >= 0)
        close(fd);
    j->saved |= ok;
    return ok;
}

void journal_close(struct journal *j, bool finished) {
    if (j->fd < 0)
        return;
    unlink(j->aside_path);
    if (j->saved && !finished) {
        log_info("'%s' keeps the finished layers; the same command goes on from there", j->folder);
    } else {
        unlink(j->state_path);
        unlink(j->layers_path);
        if (!j->keeps_folder && rmdir(j->folder) && errno == ENOTEMPTY)
            log_info("'%s' holds other files, so it stays", j->folder);
    }
    close(j->fd);
    XXH3_freeState(j->hash);
    *j = JOURNAL_NONE;
}
