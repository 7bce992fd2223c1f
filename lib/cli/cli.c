#include "lib/cli/cli.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/version.h"
#include "lib/cli/arguments.h"
#include "lib/cli/help.h"

bool cli_write(const char *bytes, size_t length, struct error *err) {
    return file_write_all(STDOUT_FILENO, bytes, length) ||
           error_errno(err, "cannot write to stdout");
}

bool cli_write_buf(const struct buf *text, struct error *err) {
    return buf_check(text, err) && cli_write(text->data, text->length, err);
}

bool cli_write_json(cJSON *json, bool indented, struct error *err) {
    struct buf text = {0};
    json_print(json, indented, &text);
    buf_add_char(&text, '\n');
    bool ok = cli_write_buf(&text, err);
    buf_release(&text);
    cJSON_Delete(json);
    return ok;
}

void cli_check_reader(void) {
    struct pollfd out = {.fd = STDOUT_FILENO};
    if (poll(&out, 1, 0) > 0 && out.revents & (POLLERR | POLLNVAL))
        raise(SIGPIPE);
}

/* A closed stdin or stderr is filled, or the next file opened would take its number. */
static void prepare_process(void) {
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_IGN); /* so that a file size limit is an error with a message */
    cli_check_reader();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

static bool run(const struct tool *tool, struct settings *settings, char *const *operands,
                cli_body *body, struct error *err) {
    bool help = settings_on(settings, OPT_HELP), version = settings_on(settings, OPT_VERSION);
    if (help || version) {
        struct buf text = {0};
        if (help)
            help_print(tool, &text);
        else
            buf_printf(&text, "%s %s\n", tool->name, MET_VERSION);
        bool ok = cli_write_buf(&text, err);
        buf_release(&text);
        return ok;
    }
    bool quiet = settings_on(settings, OPT_QUIET), verbose = settings_on(settings, OPT_VERBOSE);
    if (quiet && verbose)
        return error_usage(err, "--quiet and --verbose exclude each other");
    log_start(tool->name, quiet ? LOG_ERROR : verbose ? LOG_DEBUG : LOG_INFO);
    return settings_read_environment(settings, err) && body(settings, operands, err);
}

int cli_main(const struct tool *tool, int argc, char **argv, cli_body *body) {
    prepare_process();
    log_start(tool->name, LOG_INFO);
    struct settings settings;
    struct error err = {0};
    char **operands = NULL;
    bool ok = settings_init(&settings, tool->groups, &err) &&
              (operands = arguments_parse(tool, argc, argv, &settings, &err)) &&
              run(tool, &settings, operands, body, &err);
    arguments_free(operands);
    settings_release(&settings);
    if (!ok)
        log_error("%s", err.message);
    return ok ? 0 : (int)err.kind;
}
