/* The command line, read by popt. */
#pragma once

#include "lib/cli/tools.h"
#include "lib/settings/settings.h"

/* Stores the flags in `settings` and returns the operands, ending with NULL. */
char **arguments_parse(const struct tool *tool, int argc, char **argv, struct settings *settings,
                       struct error *err);
void arguments_free(char **operands);
