/* An input is a tokenizer.json and then, after a NUL, a text. */
#include <stdlib.h>

#include "lib/base/utf8.h"
#include "lib/base/util.h"
#include "lib/text/output.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require_utf8(struct buf *text) {
    if (utf8_valid_prefix(text->data, text->length) < text->length)
        abort();
    buf_release(text);
}

static void parse_output(const struct tokenizer *tokenizer, const struct prompt_text *prompt,
                         const struct token_list *tokens) {
    static const char *const stops[] = {"a b", "é\n"};
    struct error err;
    struct output *output =
        output_new(tokenizer, &(struct output_rules){prompt, stops, COUNT_OF(stops)}, &err);
    if (!output)
        return;
    struct output_text text = {0};
    for (size_t i = 0; i < tokens->count; i++)
        output_add(output, tokens->ids[i], &text);
    for (size_t i = 0; i < prompt->text.length; i++)
        output_add(output, (uint8_t)prompt->text.data[i], &text);
    output_finish(output, &text);
    require_utf8(&text.reasoning);
    require_utf8(&text.answer);
    output_free(output);
}

static void use_tokenizer(struct tokenizer *tokenizer, const char *text, size_t length) {
    struct prompt_text prompt = {0};
    buf_add(&prompt.text, text, length);
    for (size_t i = 0; i < length; i++)
        buf_add_char(&prompt.from_user, (char)(i / 16 % 2));
    tokenizer_reserve_markers(tokenizer, buf_str(&prompt.text));

    struct token_list tokens = {0};
    struct error err;
    tokenizer_encode(tokenizer, text, length, true, &tokens, &err);
    tokenizer_encode_prompt(tokenizer, &prompt, false, &tokens, &err);
    for (size_t i = 0; i < tokens.count; i++)
        if (tokens.ids[i] < 0 || tokens.ids[i] >= tokenizer_size(tokenizer))
            abort();
    parse_output(tokenizer, &prompt, &tokens);
    free(tokens.ids);
    prompt_text_release(&prompt);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *input = (const char *)data;
    size_t json_size = strnlen(input, size), text_start = MIN(json_size + 1, size);
    struct error err;
    struct buf json = {0};
    buf_add(&json, input, utf8_valid_prefix(input, json_size));
    struct tokenizer *tokenizer = tokenizer_from_text(&json, &err);
    buf_release(&json);
    if (tokenizer)
        use_tokenizer(tokenizer, input + text_start, size - text_start);
    tokenizer_free(tokenizer);
    return 0;
}
