#include "lib/cli/arguments.h"

#include <popt.h>
#include <stdlib.h>

#include "lib/base/util.h"

/* popt reads the first of these, inside a value, as "insert the next operand". It is given the
 * second, which no UTF-8 text holds. */
#define POPT_MACRO "!#:+"
#define MASKED_MACRO "!#:\xFF"

static char *replace_all(char *text, const char *old, const char *fresh) {
    for (char *at = text; at && (at = strstr(at, old)); at++)
        at[3] = fresh[3];
    return text;
}

/* popt only splits words here. Values reach the settings as text, since its numbers are lax. */
static void fill_table(unsigned groups, struct poptOption *table) {
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct option_spec *option = &option_table[id];
        const struct poptOption entry = {
            .longName = option->name,
            .shortName = option->letter,
            .argInfo = option->type == TYPE_SWITCH ? POPT_ARG_NONE : POPT_ARG_STRING,
            .val = (int)id + 1,
        };
        if (option->group & groups)
            *table++ = entry;
        if (option->group & groups && option->alias) {
            *table = entry;
            table++->longName = option->alias;
        }
    }
}

static bool store(struct settings *settings, enum option_id id, const char *value,
                  struct error *err) {
    const struct option_spec *option = &option_table[id];
    bool free_text = option->type == TYPE_TEXT || option->type == TYPE_TEXTS;
    if (option->type == TYPE_SWITCH)
        value = "1";
    else if (!value)
        return error_memory(err);
    if (!free_text && str_starts_with(value, "--"))
        return error_usage(err, "--%s needs a value before '%s'", option->name, value);
    return settings_set(settings, id, value, FROM_FLAG, err) ||
           error_prefix(err, "--%s", option->name);
}

static bool read_flags(const struct tool *tool, poptContext context, struct settings *settings,
                       struct error *err) {
    int code;
    while ((code = poptGetNextOpt(context)) > 0) {
        char *value = replace_all(poptGetOptArg(context), MASKED_MACRO, POPT_MACRO);
        bool ok = store(settings, code - 1, value, err);
        free(value);
        if (!ok)
            return false;
    }
    return code == -1 ||
           error_usage(
               err,
               "'%s': %s; see '%s --help', or put -- before an operand that begins with a dash",
               poptBadOption(context, 0), poptStrerror(code), tool->name);
}

static char **copy_operands(poptContext context, int most, struct error *err) {
    char **operands = calloc(most + 1, sizeof *operands);
    for (int i = 0; operands && poptPeekArg(context); i++) {
        operands[i] = replace_all(strdup(poptGetArg(context)), MASKED_MACRO, POPT_MACRO);
        if (!operands[i]) {
            arguments_free(operands);
            operands = NULL;
        }
    }
    if (!operands)
        error_memory(err);
    return operands;
}

char **arguments_parse(const struct tool *tool, int argc, char **argv, struct settings *settings,
                       struct error *err) {
    struct poptOption table[2 * OPTION_COUNT + 1] = {0};
    fill_table(tool->groups, table);
    for (int i = 1; i < argc; i++)
        replace_all(argv[i], POPT_MACRO, MASKED_MACRO);
    poptContext context = poptGetContext(NULL, argc, (const char **)argv, table, 0);
    if (!context) {
        error_memory(err);
        return NULL;
    }
    char **operands =
        read_flags(tool, context, settings, err) ? copy_operands(context, argc, err) : NULL;
    poptFreeContext(context);
    return operands;
}

void arguments_free(char **operands) {
    for (char **operand = operands; operand && *operand; operand++)
        free(*operand);
    free(operands);
}
