/* The ways in which quantization configs name modules. */
#pragma once

#include "lib/base/error.h"

/* An entry of compressed-tensors' `targets` or `ignore`: the module's name, the name of its class
 * ("Linear"), or "re:" and a regular expression. Fails on an expression that is invalid or slow. */
bool target_matches(const char *entry, const char *module, const char *class_name, bool *matches,
                    struct error *err);

/* As Python's re.match: the expression is anchored at the start only. */
bool regex_matches(const char *regex, const char *module, bool *matches, struct error *err);
