/* Paths: those that a model's own files or a server supply, and those on this machine. */
#pragma once

#include <limits.h>

#include "lib/store/source.h"

/* Whether `path` is relative and has no empty, "." or ".." part, so that it stays below a root. */
bool path_is_plain(const char *path);

/* Drops the empty and "." parts of `path` and folds its ".." parts, in place. False if it is
 * absolute or climbs above its start. */
bool path_normalize(char *path);

/* Whether `real` is `outer` or lies below it. Both are absolute, with their links followed. */
bool path_is_within(const char *real, const char *outer);

/* Fails if the result does not fit. */
bool path_format(char path[PATH_MAX], struct error *err, const char *format, ...) PRINTF_LIKE(3);

/* Opens a whole regular file, or gives fd -1 if there is none. It never waits on a FIFO. */
bool path_open(const char *path, struct extent *extent, struct error *err);

/* Gives `path` these contents in one step, creating its folders. */
bool path_replace(const char *path, const void *bytes, size_t length, struct error *err);

/* Creates every folder that `path` names before its last slash. */
bool path_make_parents(const char *path, struct error *err);
