/* Drives the tokenizer for the Python tests: `tokenize MODEL` answers each JSON line on stdin.
 *
 *   {"text": "...", "wrap": true}          tokenizer_encode
 *   {"text": "...", "from_user": "0110"}   tokenizer_encode_prompt, with a digit for each byte
 *   {"ids": [1, 2]}                        decoding only
 *
 * An answer holds `ids`, their decoded `text` and the `seconds` that encoding took. The time that
 * loading took goes to stderr. */
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/base/util.h"
#include "lib/text/detokenizer.h"

enum { MAX_VALUES = 1 << 22 };

static bool read_ids(const cJSON *ids, struct token_list *out, struct error *err) {
    const cJSON *id;
    cJSON_ArrayForEach(id, ids)
        if (!token_list_add(out, &id->valueint, 1, err))
            return false;
    return true;
}

static bool encode(const struct tokenizer *tokenizer, const cJSON *request, struct token_list *out,
                   struct error *err) {
    const char *text = "", *from_user = NULL;
    bool wrap = false;
    if (!json_read_string(request, "text", &text, err) ||
        !json_read_bool(request, "wrap", &wrap, err) ||
        !json_read_string(request, "from_user", &from_user, err))
        return false;
    struct prompt_text prompt = {0};
    json_unpack_string(text, &prompt.text);
    for (const char *digit = from_user; digit && *digit; digit++)
        buf_add_char(&prompt.from_user, (char)(*digit - '0'));
    bool ok = buf_check(&prompt.text, err) &&
              (from_user ? tokenizer_encode_prompt(tokenizer, &prompt, false, out, err)
                         : tokenizer_encode(tokenizer, prompt.text.data, prompt.text.length, wrap,
                                            out, err));
    prompt_text_release(&prompt);
    return ok;
}

static bool print_answer(const struct tokenizer *tokenizer, const struct token_list *tokens,
                         double seconds, struct error *err) {
    struct buf text = {0}, line = {0};
    struct detokenizer state = detokenizer_start(tokenizer, false);
    buf_printf(&line, "{\"seconds\": %g, \"ids\": [", seconds);
    for (size_t i = 0; i < tokens->count; i++) {
        buf_printf(&line, "%s%d", i ? "," : "", tokens->ids[i]);
        detokenizer_add(&state, tokens->ids[i], &text);
    }
    detokenizer_finish(&state, &text);
    cJSON *string = json_new_text(text.data, text.length);
    buf_add_str(&line, "], \"text\": ");
    json_print(string, false, &line);
    bool ok = buf_check(&text, err) && buf_check(&line, err);
    if (ok)
        printf("%s}\n", line.data);
    cJSON_Delete(string);
    buf_release(&text);
    buf_release(&line);
    return ok;
}

static bool answer(const struct tokenizer *tokenizer, const char *line, struct error *err) {
    cJSON *request = json_parse(line, strlen(line), MAX_VALUES, err);
    struct token_list tokens = {0};
    double start = clock_seconds();
    bool ok = request && read_ids(json_get(request, "ids"), &tokens, err) &&
              encode(tokenizer, request, &tokens, err) &&
              print_answer(tokenizer, &tokens, clock_seconds() - start, err);
    free(tokens.ids);
    cJSON_Delete(request);
    return ok;
}

static bool serve(const char *model, struct error *err) {
    double start = clock_seconds();
    struct source *source = source_open(model, err);
    struct tokenizer *tokenizer = source ? tokenizer_load(source, err) : NULL;
    source_close(source);
    if (!tokenizer)
        return false;
    log_info("loaded in %.1f ms", (clock_seconds() - start) * 1e3);
    char *line = NULL;
    size_t room = 0;
    bool ok = true;
    while (ok && getline(&line, &room, stdin) > 0)
        ok = answer(tokenizer, line, err);
    free(line);
    tokenizer_free(tokenizer);
    return ok;
}

int main(int argc, char **argv) {
    struct error err;
    log_start("tokenize", LOG_INFO);
    if (argc == 2 ? serve(argv[1], &err) : error_usage(&err, "usage: tokenize MODEL"))
        return 0;
    log_error("%s", err.message);
    return err.kind;
}
