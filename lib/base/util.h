/* Small helpers that every folder uses. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* These evaluate their arguments twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))

static inline bool str_equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static inline bool str_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool str_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && str_equal(text + length - tail, suffix);
}

/* An environment variable, or `fallback` if it is unset or empty. */
static inline const char *env_or(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

/* The file of trusted certificates that the environment names, or NULL. */
static inline const char *env_ca_bundle(void) {
    return env_or("REQUESTS_CA_BUNDLE", env_or("CURL_CA_BUNDLE", env_or("SSL_CERT_FILE", NULL)));
}

/* Seconds on a monotonic clock. */
static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
