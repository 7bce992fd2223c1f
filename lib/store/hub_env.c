#include "lib/store/hub_env.h"

#include <ctype.h>
#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/base/util.h"
#include "lib/store/path.h"

enum { DEFAULT_TIMEOUT = 10, MAX_TIMEOUT = 24 * 3600, MAX_TOKEN_BYTES = 16 << 10 };

bool hub_env_flag(const char *name) {
    const char *value = env_or(name, "");
    return str_equal(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "true");
}

bool hub_env_offline(void) {
    return hub_env_flag(env_or("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
}

long hub_env_timeout(void) {
    long seconds = strtol(env_or("HF_HUB_DOWNLOAD_TIMEOUT", ""), NULL, 10);
    return seconds > 0 ? MIN(seconds, MAX_TIMEOUT) : DEFAULT_TIMEOUT;
}

/* Joins the three, with the home directory in place of a leading "~". */
static bool expand(char path[PATH_MAX], const char *start, const char *middle, const char *end,
                   struct error *err) {
    if (!str_equal(start, "~") && !str_starts_with(start, "~/"))
        return path_format(path, err, "%s%s%s", start, middle, end);
    const char *home = env_or("HOME", NULL);
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    if (!home && !user)
        return error_fail(err, "there is no home directory for the hub cache; set HF_HOME");
    return path_format(path, err, "%s%s%s%s", home ? home : user->pw_dir, start + 1, middle, end);
}

/* `chosen` if it is not NULL, else `tail` under HF_HOME. */
static bool locate(char path[PATH_MAX], const char *chosen, const char *tail, struct error *err) {
    const char *home = env_or("HF_HOME", NULL);
    if (chosen)
        return expand(path, chosen, "", "", err);
    if (home)
        return expand(path, home, "", tail, err);
    return expand(path, env_or("XDG_CACHE_HOME", "~/.cache"), "/huggingface", tail, err);
}

bool hub_env_cache(char path[PATH_MAX], struct error *err) {
    return locate(path, env_or("HF_HUB_CACHE", env_or("HUGGINGFACE_HUB_CACHE", NULL)), "/hub", err);
}

bool hub_env_endpoint(struct buf *url, struct error *err) {
    buf_add_str(url, env_or("HF_ENDPOINT", "https://huggingface.co"));
    while (str_ends_with(buf_str(url), "/"))
        buf_set_length(url, url->length - 1);
    return buf_check(url, err);
}

static bool read_token_file(struct buf *token, struct error *err) {
    char path[PATH_MAX];
    struct error ignored;
    if (!locate(path, env_or("HF_TOKEN_PATH", NULL), "/token", &ignored) || access(path, F_OK))
        return true;
    return file_read(path, MAX_TOKEN_BYTES, token, err);
}

bool hub_env_token(struct buf *token, struct error *err) {
    if (hub_env_flag("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    buf_add_str(token, env_or("HF_TOKEN", env_or("HUGGING_FACE_HUB_TOKEN", "")));
    if (!buf_check(token, err) || (!token->length && !read_token_file(token, err)))
        return false;
    buf_drop_front(token, strspn(buf_str(token), " \t\r\n"));
    while (token->length && isspace((unsigned char)token->data[token->length - 1]))
        buf_set_length(token, token->length - 1);
    for (size_t i = 0; i < token->length; i++)
        if (!isgraph((unsigned char)token->data[i]))
            return error_fail(err, "the hub token holds a space or a control character; check "
                                   "HF_TOKEN and the token file");
    return true;
}
