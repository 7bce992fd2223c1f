/* The rules for -o OUT: what the name means, whether it may be written, and how a finished output
 * takes its place. */
#pragma once

#include "lib/store/staging.h"

/* The output's name within its staging folder. */
#define STAGED "new"

struct destination {
    const char *name;   /* as typed */
    const char *filter; /* libarchive's name of the compression, or "none"; NULL for a directory */
    bool is_stdout, force;
    char path[PATH_MAX];   /* absolute, with links followed */
    char parent[PATH_MAX]; /* an existing directory on the same file system, to stage in */
    /* A directory that cannot be swapped for another, such as a mount point or the working
     * directory, has its contents replaced instead. */
    bool in_place;
};

/* As sink_check. `name` outlives the destination. */
bool destination_find(struct destination *to, const char *name, bool force,
                      const char *const *inputs, struct error *err);
/* Whether `path`, which need not exist, is the destination or lies within it. */
bool destination_holds(const struct destination *to, const char *path);
/* Where a file that goes with the model, such as a report, would be written: `name` with its links
 * followed. It may replace a file, but no input and no part of any model. `to` may be NULL. */
bool destination_find_beside(const struct destination *to, const char *name,
                             const char *const *inputs, char path[PATH_MAX], struct error *err);
/* As sink_check_losses. */
bool destination_check_losses(const struct destination *to, const struct staging *staging,
                              struct error *err);
/* Moves STAGED to the destination, and what was there into the staging folder. */
bool destination_take(const struct destination *to, const struct staging *staging,
                      struct error *err);
