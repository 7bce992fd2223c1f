/* A tool's options, written out for people and for shells. */
#pragma once

#include "lib/base/buf.h"
#include "lib/cli/tools.h"

/* --help */
void help_print(const struct tool *tool, struct buf *out);
/* The OPTIONS section of a man page, in mdoc. */
void help_print_mdoc(const struct tool *tool, struct buf *out);

/* Completion scripts. */
void help_print_bash(const struct tool *tool, struct buf *out);
void help_print_zsh(const struct tool *tool, struct buf *out);
void help_print_fish(const struct tool *tool, struct buf *out);

#define FOR_EACH_OPTION(option, tool)                        \
    for (const struct option_spec *(option) = option_table;  \
         (option) < option_table + OPTION_COUNT; (option)++) \
        if ((option)->group & (tool)->groups)
