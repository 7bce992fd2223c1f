/* A step of the build, not installed: prints a tool's man options or a completion script. */
#include <stdio.h>

#include "lib/base/util.h"
#include "lib/cli/help.h"

static const struct {
    const char *name;
    void (*print)(const struct tool *tool, struct buf *out);
} forms[] = {
    {"mdoc", help_print_mdoc},
    {"bash", help_print_bash},
    {"zsh", help_print_zsh},
    {"fish", help_print_fish},
};

int main(int argc, char **argv) {
    struct buf text = {0};
    for (const struct tool *const *tool = tool_list; argc == 3 && *tool; tool++)
        for (size_t i = 0; i < COUNT_OF(forms); i++)
            if (str_equal(argv[1], forms[i].name) && str_equal(argv[2], (*tool)->name))
                forms[i].print(*tool, &text);
    bool ok = text.length && !text.failed && fputs(text.data, stdout) >= 0 && !fflush(stdout);
    if (!text.length)
        fputs("usage: describe mdoc|bash|zsh|fish TOOL\n", stderr);
    buf_release(&text);
    return !ok;
}
