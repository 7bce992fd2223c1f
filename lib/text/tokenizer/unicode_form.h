/* NFC, NFD, NFKC and NFKD. */
#pragma once

#include "lib/text/tokenizer/slice.h"

struct unicode_form {
    bool compatible, composed;
};

/* Appends `text` in the given form. Bytes that stay keep their origin; changed ones are the user's
 * if any of their neighbourhood was. Running out of memory marks `out` as failed. */
void unicode_form_apply(struct unicode_form form, struct slice text, struct prompt_text *out);
