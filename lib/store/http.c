#include "lib/store/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "lib/base/log.h"
#include "lib/base/util.h"

enum {
    MAX_ATTEMPTS = 5, /* in a row that bring nothing new */
    MAX_REDIRECTS = 10,
    MAX_WAIT_SECONDS = 310,        /* the hub's rate limits last five minutes */
    MAX_DISCARDED_BYTES = 1 << 20, /* the text of a redirect or a refusal */
    RECEIVE_BYTES = 256 << 10,
};
#define FIRST_PAUSE_SECONDS 0.25

struct origin {
    char text[320]; /* scheme://host:port */
};

struct http {
    CURL *curl;
    struct origin home;
    const char *token;
    bool has_answered; /* until then a failure means "no network", and is not worth retrying */
    char detail[CURL_ERROR_SIZE];
};

/* One request and its reply. */
struct exchange {
    struct http *http;
    struct http_body *body;
    struct http_reply *reply;
    struct origin origin;
    uint64_t range_start; /* from Content-Range */
    long wait;            /* seconds that the server asks for, or -1 */
    size_t discarded;
    bool in_body;
    enum outcome { DONE, REDIRECTED, TRANSIENT, FATAL } outcome;
    struct error *err;
};

/* Resolves `link` against `base`, which may be NULL. Only http and https pass. */
static bool resolve_url(const char *base, const char *link, char url[HTTP_MAX_URL],
                        struct origin *origin) {
    CURLU *parser = curl_url();
    char *whole = NULL, *scheme = NULL, *host = NULL, *port = NULL;
    bool ok = parser && !(base && curl_url_set(parser, CURLUPART_URL, base, 0)) &&
              !curl_url_set(parser, CURLUPART_URL, link, 0) &&
              !curl_url_get(parser, CURLUPART_URL, &whole, 0) &&
              !curl_url_get(parser, CURLUPART_SCHEME, &scheme, 0) &&
              !curl_url_get(parser, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(parser, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
              (str_equal(scheme, "https") || str_equal(scheme, "http")) &&
              snprintf(url, HTTP_MAX_URL, "%s", whole) < HTTP_MAX_URL &&
              snprintf(origin->text, sizeof origin->text, "%s://%s:%s", scheme, host, port) <
                  (int)sizeof origin->text;
    curl_free(whole);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parser);
    return ok;
}

/* The value in `line` if it is the header `name`, which ends with its colon; else NULL. */
static const char *header_value(const char *line, const char *name) {
    size_t length = strlen(name);
    return strncasecmp(line, name, length) ? NULL : line + length + strspn(line + length, " \t");
}

/* Link: <URL>; rel="prev", <URL>; rel="next" */
static void read_next_link(const char *value, char next[HTTP_MAX_URL]) {
    for (const char *open, *close; (open = strchr(value, '<')) && (close = strchr(open, '>'));
         value = close) {
        size_t parameters = strcspn(close, "<");
        if (memmem(close, parameters, "rel=\"next\"", 10) ||
            memmem(close, parameters, "rel=next", 8))
            snprintf(next, HTTP_MAX_URL, "%.*s", (int)(close - open - 1), open + 1);
    }
}

static size_t on_header(const char *bytes, size_t size, size_t count, void *context) {
    struct exchange *x = context;
    char line[HTTP_MAX_URL];
    const char *value;
    snprintf(line, sizeof line, "%.*s", (int)(size * count), bytes);
    line[strcspn(line, "\r\n")] = '\0';
    if ((value = header_value(line, "x-error-code:")))
        snprintf(x->reply->error_code, sizeof x->reply->error_code, "%s", value);
    else if ((value = header_value(line, "link:")))
        read_next_link(value, x->reply->next);
    else if ((value = header_value(line, "content-range:")) && str_starts_with(value, "bytes "))
        x->range_start = strtoull(value + strlen("bytes "), NULL, 10);
    else if ((value = header_value(line, "ratelimit:")) && (value = strstr(value, ";t=")))
        x->wait = strtol(value + strlen(";t="), NULL, 10);
    return size * count;
}

static bool settle(struct exchange *x, enum outcome outcome, const char *what) {
    x->outcome = outcome;
    return error_fail(x->err, "%s: %s", x->origin.text, what);
}

/* A server may answer a request for a range with the whole file. */
static bool begin_body(struct exchange *x, long status) {
    x->in_body = true;
    if (status == 206 && x->range_start == x->body->received)
        return true;
    x->body->received = 0;
    return status == 200 || settle(x, TRANSIENT, "sent another range than was asked for");
}

static bool take_body(struct exchange *x, long status, const char *bytes, size_t length) {
    struct http_body *body = x->body;
    if (!x->in_body && !begin_body(x, status))
        return false;
    if (length > body->size - body->received)
        return settle(x, FATAL, "sent more bytes than expected");
    if (!body->write(body->context, body->received, bytes, length, x->err)) {
        x->outcome = FATAL;
        return false;
    }
    body->received += length;
    if (body->progress)
        progress_update(body->progress, body->received);
    return true;
}

static bool carries_body(long status) {
    return status == 200 || status == 206;
}

static size_t on_body(const char *bytes, size_t size, size_t count, void *context) {
    struct exchange *x = context;
    long status = 0;
    curl_easy_getinfo(x->http->curl, CURLINFO_RESPONSE_CODE, &status);
    size_t length = size * count;
    bool go_on = carries_body(status) ? take_body(x, status, bytes, length)
                                      : (x->discarded += length) <= MAX_DISCARDED_BYTES;
    return go_on ? length : 0;
}

static void judge_status(struct exchange *x, long status) {
    char what[64];
    curl_off_t retry_after = 0;
    if (status == 416)
        x->body->received = 0;
    if (status != 429)
        x->wait = -1; /* every reply tells the state of the limit */
    if (!curl_easy_getinfo(x->http->curl, CURLINFO_RETRY_AFTER, &retry_after) && retry_after > 0)
        x->wait = (long)retry_after;
    x->reply->status = status;
    snprintf(what, sizeof what, "answered with HTTP status %ld", status);
    bool may_pass = status == 408 || status == 416 || status == 429 || status >= 500;
    settle(x, status / 100 == 3 ? REDIRECTED : may_pass ? TRANSIENT : FATAL, what);
}

static void judge(struct exchange *x, CURLcode code) {
    struct http *http = x->http;
    long status = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
    http->has_answered |= status != 0;
    if (x->outcome != DONE)
        return;
    if (status && !carries_body(status)) {
        judge_status(x, status);
        return;
    }
    x->wait = -1;
    if (code)
        settle(x, http->has_answered ? TRANSIENT : FATAL,
               *http->detail ? http->detail : curl_easy_strerror(code));
    else if (x->body->size_is_known && x->body->received < x->body->size)
        settle(x, TRANSIENT, "sent fewer bytes than expected");
}

static void perform(struct exchange *x, const char *url) {
    struct http *http = x->http;
    bool authorize = *http->token && !strcasecmp(x->origin.text, http->home.text);
    char range[32];
    if (!x->body->size_is_known)
        x->body->received = 0;
    snprintf(range, sizeof range, "%" PRIu64 "-", x->body->received);
    *x->reply = (struct http_reply){0};
    CURL *curl = http->curl;
    if (curl_easy_setopt(curl, CURLOPT_URL, url) ||
        curl_easy_setopt(curl, CURLOPT_RANGE, x->body->received ? range : NULL) ||
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, authorize ? http->token : NULL) ||
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, authorize ? CURLAUTH_BEARER : CURLAUTH_BASIC) ||
        curl_easy_setopt(curl, CURLOPT_HEADERDATA, x) ||
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, x))
        settle(x, FATAL, "cannot set up the request");
    else
        judge(x, curl_easy_perform(curl));
}

/* Redirects are followed here, not by libcurl, so that one rule decides who sees the token. */
static struct exchange attempt(const struct exchange *fresh, const char *first_url) {
    char url[HTTP_MAX_URL];
    const char *link = first_url;
    struct exchange x = *fresh;
    for (int hops = 0; hops <= MAX_REDIRECTS; hops++) {
        struct origin origin;
        if (!link || !resolve_url(NULL, link, url, &origin) ||
            (str_starts_with(x.origin.text, "https:") && !str_starts_with(origin.text, "https:"))) {
            settle(&x, FATAL, "pointed to an invalid or insecure address");
            return x;
        }
        x = *fresh;
        x.origin = origin;
        perform(&x, url);
        if (x.outcome == DONE && *x.reply->next &&
            !resolve_url(url, x.reply->next, x.reply->next, &origin))
            settle(&x, FATAL, "gave an invalid address for the next page");
        if (x.outcome != REDIRECTED)
            return x;
        curl_easy_getinfo(x.http->curl, CURLINFO_REDIRECT_URL, &link);
    }
    settle(&x, FATAL, "redirected too many times");
    return x;
}

static void pause_before_retry(const struct exchange *x, int failures) {
    double seconds = MAX(FIRST_PAUSE_SECONDS * (1 << (failures - 1)), (double)x->wait);
    if (x->body->progress)
        progress_clear(x->body->progress);
    log_line(seconds >= 1 && x->wait > 0 ? LOG_INFO : LOG_DEBUG, "%s; trying again in %g s",
             x->err->message, seconds);
    struct timespec left = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left) && errno == EINTR)
        continue;
}

bool http_get(struct http *http, const char *url, struct http_body *body, struct http_reply *reply,
              struct error *err) {
    const struct exchange fresh = {http, body, reply, http->home, UINT64_MAX, -1, .err = err};
    uint64_t furthest = body->received;
    *reply = (struct http_reply){0};
    for (int failures = 1;; failures++) {
        struct exchange x = attempt(&fresh, url);
        if (x.outcome != TRANSIENT)
            return x.outcome == DONE;
        if (body->received > furthest) {
            furthest = body->received;
            failures = 1;
        }
        if (failures == MAX_ATTEMPTS || x.wait > MAX_WAIT_SECONDS)
            return false;
        pause_before_retry(&x, failures);
    }
}

static bool configure(struct http *http, long timeout) {
    CURL *curl = http->curl;
    const char *bundle = env_ca_bundle();
    const char *folder = env_or("SSL_CERT_DIR", NULL);
    return !(bundle && curl_easy_setopt(curl, CURLOPT_CAINFO, bundle)) &&
           !(folder && curl_easy_setopt(curl, CURLOPT_CAPATH, folder)) &&
           !curl_easy_setopt(curl, CURLOPT_USERAGENT, "met") &&
           !curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) &&
           !curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout) &&
           !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout) &&
           !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L) &&
           !curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES) &&
           !curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->detail) &&
           !curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
}

struct http *http_new(const char *home, const char *token, long timeout, struct error *err) {
    char url[HTTP_MAX_URL];
    struct http *http = calloc(1, sizeof *http);
    if (!http)
        error_memory(err);
    else if (!(http->curl = curl_easy_init()) || !configure(http, timeout))
        error_fail(err, "cannot set up libcurl");
    else if (!resolve_url(NULL, home, url, &http->home))
        error_fail(err, "the hub's address is no http or https URL; check HF_ENDPOINT");
    else {
        http->token = token;
        return http;
    }
    http_free(http);
    return NULL;
}

void http_free(struct http *http) {
    if (http)
        curl_easy_cleanup(http->curl);
    free(http);
}

void http_add_escaped(struct buf *url, const char *text, const char *keep) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if ((isascii(*c) && isalnum(*c)) || strchr("-._~", *c) || strchr(keep, *c))
            buf_add_char(url, (char)*c);
        else
            buf_printf(url, "%%%02X", *c);
}
