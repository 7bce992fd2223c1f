/* TOML, read by toml++ and handed over as JSON. */
#pragma once

#include "lib/base/json.h"

/* Parses one document into an object that the caller frees. Integers keep all 64 bits and floats
 * stay floats (see json_is_integer); dates and times become strings. Refuses inf and nan, nesting
 * beyond JSON_MAX_DEPTH, and a text with more than 4096 dots. The message gives the line; the
 * caller adds the input's name. */
cJSON *toml_parse(const char *text, size_t length, struct error *err);
