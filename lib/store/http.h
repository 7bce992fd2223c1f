/* GET over libcurl, with redirects, retries and resumption. A client belongs to one thread. */
#pragma once

#include "lib/base/buf.h"
#include "lib/base/progress.h"

enum { HTTP_MAX_URL = 8192 };

struct http;

/* `token`, if not empty, goes only to the scheme, host and port of `home`. A transfer that stands
 * still for `timeout` seconds counts as cut. The strings must outlive the client. */
struct http *http_new(const char *home, const char *token, long timeout, struct error *err);
void http_free(struct http *http);

/* Where a successful reply's body goes. */
struct http_body {
    /* `offset` follows the previous write, or is 0 when the body starts over. */
    bool (*write)(void *context, uint64_t offset, const void *bytes, size_t length,
                  struct error *err);
    void *context;
    uint64_t received; /* in and out; a body of known size resumes from here */
    uint64_t size;     /* exact if `size_is_known`, else an upper bound */
    bool size_is_known;
    struct progress *progress; /* or NULL */
};

struct http_reply {
    long status;
    char error_code[64];     /* the X-Error-Code header */
    char next[HTTP_MAX_URL]; /* the Link header's next page, or "" */
};

/* Succeeds once the whole body is written. After a refusal `reply->status` holds the server's
 * answer; after other failures it is 0. Messages name the host but no URL, which may be signed. */
bool http_get(struct http *http, const char *url, struct http_body *body, struct http_reply *reply,
              struct error *err);

/* Appends `text` percent-encoded, apart from the characters in `keep`. */
void http_add_escaped(struct buf *url, const char *text, const char *keep);
