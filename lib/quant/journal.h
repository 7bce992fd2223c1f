/* Keeps a run's finished layers in a folder, so that a run that was killed goes on from there.
 *
 * Two files carry the run's key in their names. KEY.layers grows by the output's bytes. KEY.state
 * is replaced now and then; it says how many of those bytes count, and holds the memory that the
 * next layer needs. Both are hashed, and what is damaged is done again. */
#pragma once

#include <limits.h>
#include <sys/uio.h>

#include "lib/store/writer.h"

struct journal {
    char folder[PATH_MAX], layers_path[PATH_MAX], state_path[PATH_MAX], aside_path[PATH_MAX];
    int fd; /* KEY.layers, locked; -1: nothing is kept, and these functions do nothing */
    struct XXH3_state_s *hash;
    uint64_t length;
    bool saved;
    bool keeps_folder; /* it was there before any run used it */
};

/* Ends the name of the default folder. */
#define JOURNAL_SUFFIX ".met-work"
#define JOURNAL_NONE ((struct journal){.fd = -1})

bool journal_open(struct journal *journal, const char *folder, uint64_t key, struct error *err);

/* Fills the `count` pieces of `memory` as they were saved, gives the saved bytes to `writer`, and
 * sets `*layers`. That is 0 where there is nothing to resume, and `memory` is then undefined. */
bool journal_resume(struct journal *journal, const struct iovec *memory, int count,
                    struct writer *writer, int *layers, struct error *err);
bool journal_append(struct journal *journal, const struct buf *bytes, struct error *err);
/* Records that all that was appended makes `layers` layers. */
bool journal_save(struct journal *journal, const struct iovec *memory, int count, int layers,
                  struct error *err);

/* Removes the files, and the folder if that empties it, unless there is work left to resume. */
void journal_close(struct journal *journal, bool finished);
