/* A tool's text input: its operands, joined by spaces, or stdin if there are none. An operand "-"
 * stands for stdin, which is not touched otherwise. */
#pragma once

#include "lib/base/buf.h"

enum input_form {
    INPUT_EXACT,   /* byte for byte */
    INPUT_CLEANED, /* stdin loses a BOM, its CRs before LFs, and the newline that ends it */
};

bool input_uses_stdin(char *const *operands);
/* Refuses invalid UTF-8, and more than 256 MiB. */
bool input_read(char *const *operands, enum input_form form, struct buf *text, struct error *err);
