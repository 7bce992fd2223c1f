/* One request for text, whichever way it arrived. */
#pragma once

#include <time.h>

#include "lib/engine/sampler.h"
#include "lib/settings/settings.h"

/* A zeroed request is empty, and safe to release. */
struct request {
    cJSON *messages;      /* a chat; or NULL for... */
    struct buf text;      /* ...a text to continue */
    cJSON *template_vars; /* an object, or NULL */
    int max_tokens;       /* 0: until the context is full */
    struct sampling sampling;
    const char *const *stops; /* borrowed from the settings */
    size_t stop_count;
    time_t created;
};

/* `content` is UTF-8 and may hold NULs. */
bool request_add_message(struct request *request, const char *role, const char *content,
                         size_t length, struct error *err);

/* Consumes the sampling options and, if the request has messages, the template's variables. Draws
 * a seed if none is set. `created` honours SOURCE_DATE_EPOCH. */
bool request_apply_settings(struct request *request, struct settings *settings, struct error *err);

void request_release(struct request *request);
