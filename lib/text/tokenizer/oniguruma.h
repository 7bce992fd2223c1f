/* The patterns of a tokenizer.json are written for Oniguruma, and met runs them on PCRE2. */
#pragma once

#include "lib/base/buf.h"

/* Appends a pattern that means under PCRE2's UTF, UCP and MULTILINE options what `pattern` means
 * to Oniguruma. A construct that is not known to match the same text is refused by name. */
bool oniguruma_to_pcre2(const char *pattern, struct buf *out, struct error *err);
