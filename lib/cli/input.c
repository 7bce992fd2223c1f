#include "lib/cli/input.h"

#include <unistd.h>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/utf8.h"
#include "lib/base/util.h"

enum { INPUT_LIMIT = 256 << 20 };

bool input_uses_stdin(char *const *operands) {
    for (char *const *operand = operands; *operand; operand++)
        if (str_equal(*operand, "-"))
            return true;
    return !*operands;
}

static bool read_stdin(enum input_form form, struct buf *text, struct error *err) {
    if (isatty(STDIN_FILENO))
        log_info("reading from the terminal; end with Ctrl-D");
    if (!file_read_fd(STDIN_FILENO, "stdin", INPUT_LIMIT, text, err))
        return false;
    if (form == INPUT_EXACT)
        return utf8_check(text->data, text->length, err) || error_prefix(err, "stdin");
    if (!file_clean_text(text, "stdin", err))
        return false;
    if (text->length && text->data[text->length - 1] == '\n')
        buf_set_length(text, text->length - 1);
    return true;
}

bool input_read(char *const *operands, enum input_form form, struct buf *text, struct error *err) {
    if (!*operands)
        return read_stdin(form, text, err);
    struct buf piped = {0};
    bool ok = !input_uses_stdin(operands) || read_stdin(form, &piped, err);
    for (char *const *operand = operands; ok && *operand; operand++) {
        if (operand > operands)
            buf_add_char(text, ' ');
        if (str_equal(*operand, "-"))
            buf_add(text, piped.data, piped.length);
        else
            buf_add_str(text, *operand);
        ok = utf8_check(*operand, strlen(*operand), err) ||
             error_prefix(err, "operand %td", operand - operands + 1);
    }
    buf_release(&piped);
    return ok && buf_check(text, err);
}
