/* What every tool's main shares: options in, exit status out. */
#pragma once

#include "lib/cli/tools.h"
#include "lib/settings/settings.h"

/* `operands` ends with NULL. On false, the error's kind is the exit status. */
typedef bool cli_body(struct settings *settings, char *const *operands, struct error *err);

/* Parses the command line and the environment, answers --help and --version, and runs `body`. */
int cli_main(const struct tool *tool, int argc, char **argv, cli_body *body);

/* Results go to stdout through these, unbuffered. A closed pipe ends the process quietly. */
bool cli_write(const char *bytes, size_t length, struct error *err);
bool cli_write_buf(const struct buf *text, struct error *err);
/* Prints `json` and a newline, and frees it. NULL counts as running out of memory. */
bool cli_write_json(cJSON *json, bool indented, struct error *err);
/* For long stretches with nothing to write: ends the process if stdout's reader has gone. */
void cli_check_reader(void);
