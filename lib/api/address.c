#include "lib/api/address.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <strings.h>
#include <sys/un.h>

#include "lib/base/util.h"

static bool parse_socket(struct address *address, const char *url, struct error *err) {
    const char *path = url + strlen("unix:");
    size_t longest = sizeof((struct sockaddr_un){0}).sun_path - 1;
    if (!*path || strlen(path) > longest)
        return error_usage(err, "the PATH of unix:PATH must have 1 to %zu bytes", longest);
    buf_add_str(&address->base, "http://localhost");
    buf_add_str(&address->name, url);
    buf_add_str(&address->socket, path);
    address->local = true;
    return true;
}

/* Servers log the wildcard addresses as their own, and connecting to those stays local too. */
static bool is_local(const char *host) {
    struct in_addr ip;
    if (inet_pton(AF_INET, host, &ip) == 1)
        return !ip.s_addr || ntohl(ip.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return !strcasecmp(host, "localhost") || str_ends_with(host, ".localhost") ||
           str_equal(host, "[::1]") || str_equal(host, "[::]");
}

/* Appends a part of the URL to `out`, if that is not NULL. False if there is no such part. */
static bool get_part(CURLU *parser, CURLUPart part, struct buf *out) {
    char *text = NULL;
    bool found = !curl_url_get(parser, part, &text, 0);
    if (found && out)
        buf_add_str(out, text);
    curl_free(text);
    return found;
}

static void drop_suffix(struct buf *text, const char *suffix) {
    if (str_ends_with(buf_str(text), suffix))
        buf_set_length(text, text->length - strlen(suffix));
}

static void read_parts(struct address *address, CURLU *parser) {
    struct buf host = {0};
    get_part(parser, CURLUPART_HOST, &host);
    address->local = is_local(buf_str(&host));
    buf_release(&host);
    address->has_user = get_part(parser, CURLUPART_USER, NULL);
    address->base.failed |= !get_part(parser, CURLUPART_URL, &address->base);
    drop_suffix(&address->base, "/");
    drop_suffix(&address->base, "/v1");
    address->name.failed |= curl_url_set(parser, CURLUPART_USER, NULL, 0) ||
                            curl_url_set(parser, CURLUPART_PASSWORD, NULL, 0) ||
                            !get_part(parser, CURLUPART_URL, &address->name);
    drop_suffix(&address->name, "/");
}

static bool parse_http(struct address *address, const char *url, struct error *err) {
    struct buf whole = {0};
    buf_printf(&whole, "%s%s", strstr(url, "://") ? "" : "http://", url);
    const char *text = buf_str(&whole);
    CURLU *parser = curl_url();
    bool ok = (!strncasecmp(text, "http://", 7) || !strncasecmp(text, "https://", 8)) &&
              *url != '/' && !strpbrk(text, "?#") && parser &&
              !curl_url_set(parser, CURLUPART_URL, text, 0);
    if (ok)
        read_parts(address, parser);
    curl_url_cleanup(parser);
    buf_release(&whole);
    return ok || error_usage(err, "the server's address is invalid; use "
                                  "http[s]://HOST[:PORT][/PATH], HOST:PORT or unix:PATH");
}

bool address_parse(struct address *address, const char *url, struct error *err) {
    return (str_starts_with(url, "unix:") ? parse_socket : parse_http)(address, url, err) &&
           buf_check(&address->base, err) && buf_check(&address->name, err) &&
           buf_check(&address->socket, err);
}

void address_release(struct address *address) {
    buf_release(&address->base);
    buf_release(&address->name);
    buf_release(&address->socket);
}
