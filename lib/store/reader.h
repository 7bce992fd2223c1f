/* The three ways to bring a file's bytes into memory, a bounded span at a time. */
#pragma once

#include "lib/store/source.h"

enum read_mode {
    READ_COPY,   /* pread from the page cache */
    READ_DIRECT, /* pread with O_DIRECT, past the page cache */
    READ_MAP,
};

/* Shared by the threads that read one file. */
struct reader {
    struct extent file;
    enum read_mode mode;
    int direct_fd;
};

/* One thread's memory. A zeroed window is empty and ready. */
struct window {
    char *data;
    size_t size;
};

/* `fast` chooses copying for a file that is mostly in the page cache, else O_DIRECT where its file
 * system allows; otherwise it is mapped. Fails, with errno set, if the file has shrunk. */
bool reader_init(struct reader *reader, const struct extent *file, bool fast);
void reader_release(struct reader *reader);

/* The bytes at `offset` in the file, valid until `window` is used again, always with the same
 * reader. On failure it is NULL and errno says why. */
const char *reader_view(const struct reader *reader, uint64_t offset, size_t length,
                        struct window *window);
void window_release(struct window *window);
