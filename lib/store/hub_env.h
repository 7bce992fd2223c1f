/* The environment variables that huggingface_hub reads, with the same meanings. */
#pragma once

#include <limits.h>

#include "lib/base/buf.h"

/* Whether `name` is set to 1, ON, YES or TRUE. */
bool hub_env_flag(const char *name);
bool hub_env_offline(void);
/* The seconds that a transfer may stand still. */
long hub_env_timeout(void);

bool hub_env_cache(char path[PATH_MAX], struct error *err);
/* These fill an empty buffer: the hub's URL with no final slash, and the token or nothing. */
bool hub_env_endpoint(struct buf *url, struct error *err);
bool hub_env_token(struct buf *token, struct error *err);
