/* Checks and converts one option value, as text. Only lib/settings uses this. */
#pragma once

#include "lib/base/json.h"
#include "lib/settings/options.h"

/* For a list, `text` is one element. */
bool value_check(const struct option_spec *option, const char *text, struct error *err);
/* These take text that has passed the check. */
bool value_is_on(const char *text);
/* strtod, whatever the locale of the program around the library. */
double value_number(const char *text, char **end);
cJSON *value_to_json(const struct option_spec *option, const char *text);

/* Appends the text that a user would type for `value`, which must have the option's type. */
bool value_from_json(const struct option_spec *option, const cJSON *value, struct buf *text,
                     struct error *err);
