#include "lib/store/staging.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/util.h"
#include "lib/store/path.h"

#define PREFIX ".met-partial-"

enum { FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC, REMOVAL_ROUNDS = 4 };

static const int fatal_signals[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};
/* Signals belong to the process, so they guard one folder: the first. */
static const char *_Atomic guarded;

/* Follows no link, and is safe in a signal handler. Other threads may then still be adding files,
 * hence the rounds. */
static void remove_tree(int parent, const char *name) {
    if (!unlinkat(parent, name, 0))
        return;
    for (int round = 0; round < REMOVAL_ROUNDS && unlinkat(parent, name, AT_REMOVEDIR); round++) {
        int fd = openat(parent, name, FOLDER_FLAGS);
        if (fd < 0)
            return;
        _Alignas(struct dirent64) char entries[2048];
        for (ssize_t length; (length = getdents64(fd, entries, sizeof entries)) > 0;)
            for (ssize_t at = 0; at < length;) {
                const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
                if (path_is_plain(entry->d_name))
                    remove_tree(fd, entry->d_name);
                at += entry->d_reclen;
            }
        close(fd);
    }
}

static void remove_and_die(int number) {
    const char *path = guarded;
    if (path)
        remove_tree(AT_FDCWD, path);
    signal(number, SIG_DFL);
    raise(number);
}

/* A signal that the program ignores or handles is left to it. */
static void guard(const char *path) {
    const char *none = NULL;
    if (!atomic_compare_exchange_strong(&guarded, &none, path))
        return;
    struct sigaction action = {.sa_handler = remove_and_die}, before;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        if (!sigaction(fatal_signals[i], NULL, &before) && before.sa_handler == SIG_DFL)
            sigaction(fatal_signals[i], &action, NULL);
}

void staging_keep_on_signal(const struct staging *staging) {
    const char *path = staging->path;
    atomic_compare_exchange_strong(&guarded, &path, NULL);
}

bool staging_is_name(const char *name) {
    return str_starts_with(name, PREFIX);
}

static bool is_abandoned(int parent, const char *name) {
    char path[NAME_MAX + sizeof "/lock"];
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) || status.st_uid != geteuid())
        return false;
    snprintf(path, sizeof path, "%s/lock", name);
    int lock = openat(parent, path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (lock < 0)
        return false;
    bool is_free = !flock(lock, LOCK_EX | LOCK_NB);
    close(lock);
    return is_free;
}

static void sweep(const char *parent) {
    DIR *dir = opendir(parent);
    if (!dir)
        return;
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (staging_is_name(entry->d_name) && is_abandoned(dirfd(dir), entry->d_name))
            remove_tree(dirfd(dir), entry->d_name);
    closedir(dir);
}

/* The lock gets its name only once it is held, so no sweep takes a new folder for an old one.
 * Where the file system has no locks, nothing is ever swept. */
static bool take_lock(struct staging *staging) {
    staging->lock = openat(staging->fd, "unheld", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return staging->lock >= 0 && (flock(staging->lock, LOCK_EX | LOCK_NB) ||
                                  !renameat(staging->fd, "unheld", staging->fd, "lock"));
}

bool staging_open(struct staging *staging, const char *parent, struct error *err) {
    *staging = STAGING_NONE;
    sweep(parent);
    if (!path_format(staging->path, err, "%s/" PREFIX "XXXXXX", parent))
        return false;
    if (mkdtemp(staging->path)) {
        guard(staging->path);
        staging->fd = open(staging->path, FOLDER_FLAGS);
    } else {
        *staging->path = '\0';
    }
    return (staging->fd >= 0 && take_lock(staging)) ||
           error_errno(err, "cannot write in '%s'", parent);
}

void staging_close(struct staging *staging) {
    if (staging->lock >= 0)
        close(staging->lock);
    if (staging->fd >= 0)
        close(staging->fd);
    if (*staging->path)
        remove_tree(AT_FDCWD, staging->path);
    staging_keep_on_signal(staging);
    *staging = STAGING_NONE;
}
