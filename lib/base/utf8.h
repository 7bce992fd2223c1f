/* Checks on UTF-8 text. */
#pragma once

#include <stddef.h>

#include "lib/base/error.h"

/* The length of the longest prefix that is valid UTF-8. */
size_t utf8_valid_prefix(const char *text, size_t length);

/* Fails with "line N: invalid UTF-8 ..."; the caller adds the name of the input. */
bool utf8_check(const char *text, size_t length, struct error *err);

/* The 1-based line that holds byte `offset`. */
size_t utf8_line_at(const char *text, size_t offset);

/* Replaces control characters and invalid bytes with '?', so that a terminal shows plain text. */
void utf8_make_printable(char *text);
