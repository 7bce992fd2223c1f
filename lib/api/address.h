/* Where a client sends its requests. */
#pragma once

#include "lib/base/buf.h"

/* Zero it before use. Releasing is safe after a failure too. */
struct address {
    struct buf base;   /* what precedes "/v1/...", with any user and password */
    struct buf name;   /* for messages: never a password */
    struct buf socket; /* the path of a Unix socket, or empty */
    bool local;        /* on this machine, where no proxy can reach it */
    bool has_user;
};

/* `url` is as client_new takes it. A bad one is a usage error, which does not quote it. */
bool address_parse(struct address *address, const char *url, struct error *err);
void address_release(struct address *address);
