/* cmocka with the headers that it needs first, and assertions on struct error. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "lib/base/error.h"

/* `call` takes `&err`, and returns false or NULL on failure. */
#define assert_succeeds(call, err)         \
    do {                                   \
        if (!(call))                       \
            fail_msg("%s", (err).message); \
    } while (0)

#define assert_fails_with(call, err, words)                            \
    do {                                                               \
        if (call)                                                      \
            fail_msg("succeeded, but should fail with \"%s\"", words); \
        else if (!strstr((err).message, words))                        \
            fail_msg("\"%s\" lacks \"%s\"", (err).message, words);     \
    } while (0)
