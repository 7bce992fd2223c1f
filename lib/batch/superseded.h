/* OUT.superseded: finished results that have lost their place in OUT. It exists only after the
 * input or the options have changed, and only then does resuming take memory for each line. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/map.h"
#include "lib/batch/old_result.h"

/* Zero it before use. Releasing is safe at any stage. */
struct superseded {
    struct buf path;
    int fd;
    bool is_open;
    uint64_t size;
    struct shelved *lines;
    size_t count, capacity;
    struct map by_hash;
    struct arena hashes;
};

/* Reads the file beside `out`, if an earlier run left one. */
bool superseded_open(struct superseded *s, const char *out, struct error *err);
/* Deletes that file. */
bool superseded_remove(const char *out, struct error *err);
bool superseded_add(struct superseded *s, const struct line *line, struct error *err);
bool superseded_sync(struct superseded *s, struct error *err);

/* Notes that OUT will have the task's result. Unless the task is `recalled` already, or is to be
 * tried again, this recalls it if the file has it. */
bool superseded_claim(struct superseded *s, struct task *task, bool retry_failed,
                      struct error *err);
/* Drops the failures and what was claimed, and removes the file if that was all. */
bool superseded_prune(struct superseded *s, struct error *err);
void superseded_release(struct superseded *s);
