/* Downloads one file into the cache's blobs. */
#pragma once

#include "lib/store/hub_api.h"

/* Makes `path` hold `file`, which the commit has under `name`; the caller holds the blob's lock.
 * Bytes gather in PATH.incomplete and move to `path` once they have the right hash. After a
 * network failure they stay for the next run; after a full disk or a wrong hash they are removed.
 */
bool hub_blob_fetch(struct hub_api *api, const char *commit, const char *name,
                    const struct hub_file *file, const char *path, struct error *err);
