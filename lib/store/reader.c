#include "lib/store/reader.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/base/util.h"

enum { CACHE_SAMPLES = 64 };

/* Mappings start on pages, and pages are whole sectors, as O_DIRECT needs. */
static uint64_t page_floor(uint64_t offset) {
    return offset & ~((uint64_t)getpagesize() - 1);
}

static uint64_t page_ceil(uint64_t offset) {
    return page_floor(offset + (uint64_t)getpagesize() - 1);
}

/* When in doubt it says yes, because copying works everywhere. */
static bool mostly_cached(const struct extent *file) {
    uint64_t start = page_floor(file->offset), size = file->offset + file->size - start;
    char *map = mmap(NULL, size, PROT_READ, MAP_SHARED, file->fd, (off_t)start);
    if (map == MAP_FAILED)
        return true;
    int cached = 0;
    for (uint64_t i = 0; i < CACHE_SAMPLES; i++) {
        unsigned char state;
        cached += mincore(map + page_floor(size / CACHE_SAMPLES * i), 1, &state) || (state & 1);
    }
    munmap(map, size);
    return cached > CACHE_SAMPLES / 2;
}

/* A duplicate would share its flags with the source's descriptor, so the file is opened anew. */
static int reopen_direct(int fd) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_RDONLY | O_CLOEXEC | O_DIRECT);
}

bool reader_init(struct reader *reader, const struct extent *file, bool fast) {
    *reader = (struct reader){*file, fast ? READ_COPY : READ_MAP, -1};
    struct stat status;
    if (fstat(file->fd, &status))
        return false;
    if ((uint64_t)status.st_size < file->offset + file->size) {
        errno = ENODATA;
        return false;
    }
    if (fast && !mostly_cached(file) && (reader->direct_fd = reopen_direct(file->fd)) >= 0)
        reader->mode = READ_DIRECT;
    return true;
}

void reader_release(struct reader *reader) {
    if (reader->direct_fd >= 0)
        close(reader->direct_fd);
    reader->direct_fd = -1;
}

void window_release(struct window *window) {
    if (window->data)
        munmap(window->data, window->size);
    *window = (struct window){0};
}

static bool window_map(struct window *window, size_t size, int protection, int flags, int fd,
                       uint64_t offset) {
    window_release(window);
    char *data = mmap(NULL, size, protection, flags, fd, (off_t)offset);
    if (data == MAP_FAILED)
        return false;
    *window = (struct window){data, size};
    return true;
}

const char *reader_view(const struct reader *reader, uint64_t offset, size_t length,
                        struct window *window) {
    int fd = reader->file.fd;
    offset += reader->file.offset;
    uint64_t start = page_floor(offset);
    size_t skip = offset - start, size = page_ceil(skip + MAX(length, 1));
    if (reader->mode == READ_MAP)
        return window_map(window, size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, start)
                   ? window->data + skip
                   : NULL;
    if (size > window->size &&
        !window_map(window, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
        return NULL;
    /* A direct read that is refused or cut short is done again the ordinary way. */
    if (reader->mode == READ_DIRECT &&
        pread(reader->direct_fd, window->data, size, (off_t)start) >= (ssize_t)(skip + length))
        return window->data + skip;
    return file_read_at(fd, window->data, length, offset) ? window->data : NULL;
}
