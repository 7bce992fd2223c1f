/* A hidden folder in which an output grows until it is renamed. It goes when it is closed or a
 * signal ends the process. One that SIGKILL left goes when the next is made beside it. */
#pragma once

#include <limits.h>

#include "lib/base/error.h"

struct staging {
    char path[PATH_MAX];
    int fd, lock; /* -1 while there is none */
};

#define STAGING_NONE ((struct staging){.fd = -1, .lock = -1})

bool staging_open(struct staging *staging, const char *parent, struct error *err);
/* From now on a signal leaves the folder alone: for while it holds the only copy of something. */
void staging_keep_on_signal(const struct staging *staging);
/* Removes the folder with all that is in it. */
void staging_close(struct staging *staging);

/* Whether a directory entry is such a folder. */
bool staging_is_name(const char *name);
