#include "lib/store/hub_api.h"

#include "lib/base/util.h"
#include "lib/store/advice.h"
#include "lib/store/hub_env.h"

enum { MAX_REPLY_BYTES = 32 << 20, MAX_REPLY_VALUES = 1 << 20, MAX_PAGES = 1000 };

void hub_api_release(struct hub_api *api) {
    http_free(api->http);
    buf_release(&api->endpoint);
    buf_release(&api->token);
    api->http = NULL;
}

static bool prepare(struct hub_api *api, struct error *err) {
    if (hub_env_offline())
        return error_fail(err, "not in the hub cache, and offline mode is on; unset HF_HUB_OFFLINE "
                               "and TRANSFORMERS_OFFLINE to download it");
    if (!api->http && hub_env_endpoint(&api->endpoint, err) && hub_env_token(&api->token, err))
        api->http = http_new(api->endpoint.data, buf_str(&api->token), hub_env_timeout(), err);
    if (!api->http)
        hub_api_release(api);
    return api->http;
}

/* The hub answers 401 for a repository that does not exist, so as not to reveal private ones. */
static bool explain(const struct hub_api *api, const struct http_reply *reply, struct error *err) {
    if (str_equal(reply->error_code, "GatedRepo"))
        return error_fail(err, GATED);
    if (str_equal(reply->error_code, "RevisionNotFound"))
        return error_fail(err, "the hub has no such revision; name a branch, tag or commit of it");
    if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        return error_fail(
            err,
            "not found on the hub (HTTP status %ld); check the spelling, or if it is private %s",
            reply->status, api->token.length ? "check that your token has access" : GIVE_A_TOKEN);
    if (reply->status == 429)
        return error_fail(err, "the hub limits the rate of requests (HTTP status 429); try later%s",
                          api->token.length ? "" : ", or set HF_TOKEN for a higher limit");
    return false;
}

static bool get(struct hub_api *api, const struct buf *url, struct http_body *body,
                struct http_reply *reply, struct error *err) {
    return buf_check(url, err) &&
           (http_get(api->http, url->data, body, reply, err) || explain(api, reply, err));
}

static bool write_text(void *text, uint64_t offset, const void *bytes, size_t length,
                       struct error *err) {
    buf_set_length(text, offset);
    buf_add(text, bytes, length);
    return buf_check(text, err);
}

/* Replaces `url` with that of the next page, or empties it. */
static cJSON *get_json(struct hub_api *api, struct buf *url, struct error *err) {
    struct buf text = {0};
    struct http_body body = {write_text, &text, .size = MAX_REPLY_BYTES};
    struct http_reply reply;
    cJSON *json = NULL;
    if (get(api, url, &body, &reply, err)) {
        json = json_parse(text.data, body.received, MAX_REPLY_VALUES, err);
        if (!json)
            error_prefix(err, "the hub's reply makes no sense");
        buf_set_length(url, 0);
        buf_add_str(url, reply.next);
    }
    buf_release(&text);
    return json;
}

bool hub_api_resolve(struct hub_api *api, const char *revision, char commit[SHA1_DIGITS + 1],
                     struct error *err) {
    if (!prepare(api, err))
        return false;
    struct buf url = {0};
    buf_printf(&url, "%s/api/models/%s/revision/", api->endpoint.data, api->repo);
    http_add_escaped(&url, revision, "");
    cJSON *info = get_json(api, &url, err);
    const char *sha = cJSON_GetStringValue(json_get(info, "sha"));
    bool ok = info && (hub_is_hash(sha, SHA1_DIGITS) ||
                       error_fail(err, "the hub's reply names no valid commit"));
    if (ok)
        memcpy(commit, sha, SHA1_DIGITS + 1);
    cJSON_Delete(info);
    buf_release(&url);
    return ok;
}

cJSON *hub_api_list(struct hub_api *api, const char *commit, struct error *err) {
    if (!prepare(api, err))
        return NULL;
    struct buf url = {0};
    buf_printf(&url, "%s/api/models/%s/tree/%s?recursive=true", api->endpoint.data, api->repo,
               commit);
    cJSON *listing = hub_listing_new();
    bool ok = listing || error_memory(err);
    for (int pages = 0; ok && url.length && pages < MAX_PAGES; pages++) {
        cJSON *page = get_json(api, &url, err);
        ok = page && hub_listing_add_page(listing, page, err);
        cJSON_Delete(page);
    }
    ok = ok && buf_check(&url, err) &&
         (!url.length || error_fail(err, "the hub's list of files has over %d pages", MAX_PAGES));
    buf_release(&url);
    if (ok)
        return listing;
    cJSON_Delete(listing);
    return NULL;
}

bool hub_api_download(struct hub_api *api, const char *commit, const char *file,
                      struct http_body *body, struct error *err) {
    if (!prepare(api, err))
        return false;
    struct buf url = {0};
    struct http_reply reply;
    buf_printf(&url, "%s/%s/resolve/%s/", api->endpoint.data, api->repo, commit);
    http_add_escaped(&url, file, "/");
    bool ok = get(api, &url, body, &reply, err);
    buf_release(&url);
    return ok;
}
