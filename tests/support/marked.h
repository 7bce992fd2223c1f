/* Checks a prompt's text and its marks at once. */
#pragma once

#include "lib/text/prompt.h"

/* In `expected`, « and » surround each run of bytes that are `from_user`. Releases `prompt`. */
void assert_marked(struct prompt_text *prompt, const char *expected);
