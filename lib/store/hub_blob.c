#include "lib/store/hub_blob.h"

#include <fcntl.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/base/util.h"
#include "lib/store/hub_env.h"
#include "lib/store/path.h"

#define MAKE_ROOM "; free some space, or set HF_HUB_CACHE to a folder on another disk"

enum { HASH_BLOCK_BYTES = 64 << 10 };

struct download {
    struct hub_api *api;
    const char *commit, *name;
    const struct hub_file *file;
    char partial[PATH_MAX];
    int fd;
    bool worth_keeping;
    struct progress progress;
};

static bool write_fail(struct download *download, struct error *err) {
    download->worth_keeping = false;
    return error_fail(err, "cannot write '%s': %s" MAKE_ROOM, download->partial, strerror(errno));
}

static bool write_block(void *context, uint64_t offset, const void *bytes, size_t length,
                        struct error *err) {
    struct download *download = context;
    download->worth_keeping = true;
    /* The file is open for appending. */
    return ((offset || !ftruncate(download->fd, 0)) &&
            file_write_all(download->fd, bytes, length)) ||
           write_fail(download, err);
}

/* Says so at once, and not an hour into the download. */
static bool check_room(const struct download *download, uint64_t needed, struct error *err) {
    struct statvfs disk;
    if (fstatvfs(download->fd, &disk) || !disk.f_blocks || needed <= disk.f_bfree * disk.f_frsize)
        return true;
    return error_fail(err,
                      "it needs %" PRIu64 " MB, but the hub cache has room for %" PRIu64 MAKE_ROOM,
                      CEIL_DIV(needed, 1000000), (uint64_t)disk.f_bfree * disk.f_frsize / 1000000);
}

/* Returns NULL if the user wants no progress shown. */
static struct progress *start_progress(struct download *download, const char *verb, uint64_t done) {
    progress_start(&download->progress, verb, download->name, done, download->file->size);
    return hub_env_flag("HF_HUB_DISABLE_PROGRESS_BARS") ? NULL : &download->progress;
}

static bool receive(struct download *download, uint64_t have, struct error *err) {
    uint64_t size = download->file->size;
    struct http_body body = {write_block,
                             download,
                             have,
                             size,
                             .size_is_known = true,
                             .progress = start_progress(download, "downloading", have)};
    bool ok = have == size ||
              (check_room(download, size - have, err) &&
               hub_api_download(download->api, download->commit, download->name, &body, err));
    progress_clear(&download->progress);
    return ok;
}

/* Hashes what is on the disk, so that resumed bytes and failed writes are covered too. */
static bool has_right_hash(struct download *download) {
    const struct hub_file *file = download->file;
    bool is_git = strlen(file->hash) == SHA1_DIGITS;
    const struct nettle_hash *hash = is_git ? &nettle_sha1 : &nettle_sha256;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    uint8_t block[HASH_BLOCK_BYTES];
    hash->init(&state);
    if (is_git) {
        int length = snprintf((char *)block, sizeof block, "blob %" PRIu64, file->size);
        hash->update(&state, (size_t)length + 1, block);
    }
    struct progress *progress = start_progress(download, "checking", 0);
    for (uint64_t at = 0, length; at < file->size; at += length) {
        length = MIN(sizeof block, file->size - at);
        if (!file_read_at(download->fd, block, length, at))
            break;
        hash->update(&state, length, block);
        if (progress)
            progress_update(progress, at + length);
    }
    progress_clear(&download->progress);
    char digits[SHA256_DIGITS + 1] = "";
    hash->digest(&state, hash->digest_size, block);
    base16_encode_update(digits, hash->digest_size, block);
    return str_equal(digits, file->hash);
}

/* If what an earlier run left turns out bad, the download starts over, once. */
static bool complete(struct download *download, struct error *err) {
    uint64_t have = (uint64_t)lseek(download->fd, 0, SEEK_END);
    for (;; have = 0) {
        download->worth_keeping = have;
        if (have <= download->file->size) {
            if (!receive(download, have, err))
                return false;
            if (has_right_hash(download))
                return true;
        }
        download->worth_keeping = false;
        if (!have)
            return error_fail(err, "the download does not have the hash that the hub lists; try "
                                   "again, and check any proxy or mirror");
        if (ftruncate(download->fd, 0))
            return write_fail(download, err);
    }
}

bool hub_blob_fetch(struct hub_api *api, const char *commit, const char *name,
                    const struct hub_file *file, const char *path, struct error *err) {
    struct stat status;
    if (!stat(path, &status) && (uint64_t)status.st_size == file->size)
        return true;
    struct download download = {api, commit, name, file, .fd = -1};
    if (!path_make_parents(path, err) || !path_format(download.partial, err, "%s.incomplete", path))
        return false;
    download.fd =
        open(download.partial, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (download.fd < 0)
        return error_errno(err, "cannot create '%s'", download.partial);
    bool ok =
        complete(&download, err) &&
        ((!fsync(download.fd) && !rename(download.partial, path)) || write_fail(&download, err));
    if (!ok && !download.worth_keeping)
        unlink(download.partial);
    close(download.fd);
    return ok;
}
