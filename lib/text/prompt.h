/* Prompt text that remembers which bytes a user wrote, so that they never become control tokens. */
#pragma once

#include "lib/base/buf.h"

struct prompt_text {
    struct buf text; /* UTF-8 */
    /* One byte for each byte of `text`: nonzero where it came from a message, a tool or any other
     * data, and zero where the template wrote it. */
    struct buf from_user;
};

static inline void prompt_text_release(struct prompt_text *prompt) {
    buf_release(&prompt->text);
    buf_release(&prompt->from_user);
}
