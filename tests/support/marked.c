#include "tests/support/marked.h"

#include "tests/support/check.h"

void assert_marked(struct prompt_text *prompt, const char *expected) {
    assert_int_equal(prompt->from_user.length, prompt->text.length);
    struct buf shown = {0};
    bool inside = false;
    for (size_t i = 0; i <= prompt->text.length; i++) {
        if (inside != (buf_str(&prompt->from_user)[i] != 0)) {
            buf_add_str(&shown, inside ? "»" : "«");
            inside = !inside;
        }
        buf_add_char(&shown, buf_str(&prompt->text)[i]);
    }
    assert_string_equal(buf_str(&shown), expected);
    buf_release(&shown);
    prompt_text_release(prompt);
}
