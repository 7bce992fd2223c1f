/* The requests that met makes to the hub about one repository. Callers add the model's name to
 * messages. */
#pragma once

#include "lib/store/http.h"
#include "lib/store/hub_listing.h"

/* Set `repo` (org/name) and zero the rest, which the first request fills: a run that makes none
 * never starts libcurl or reads the token. */
struct hub_api {
    const char *repo;
    struct buf endpoint, token;
    struct http *http;
};

void hub_api_release(struct hub_api *api);

bool hub_api_resolve(struct hub_api *api, const char *revision, char commit[SHA1_DIGITS + 1],
                     struct error *err);
cJSON *hub_api_list(struct hub_api *api, const char *commit, struct error *err);
bool hub_api_download(struct hub_api *api, const char *commit, const char *file,
                      struct http_body *body, struct error *err);
