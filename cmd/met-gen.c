/* met-gen: answers one prompt, or converts between text and token ids. */
#include <stdlib.h>
#include <unistd.h>

#include "lib/api/openai.h"
#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/util.h"
#include "lib/cli/cli.h"
#include "lib/cli/input.h"

struct printer {
    bool json, show_reasoning;
    bool limit_was_asked; /* by --max-tokens, so reaching it is no surprise */
    bool reasoning_open;  /* stderr's last line is unfinished */
    bool failed;
    struct error *err;
};

static void end_reasoning(struct printer *printer) {
    if (printer->reasoning_open)
        file_write_all(STDERR_FILENO, "\n", 1);
    printer->reasoning_open = false;
}

static bool print_text(const struct output_text *fresh, void *context) {
    struct printer *printer = context;
    cli_check_reader();
    if (printer->show_reasoning && fresh->reasoning.length) {
        file_write_all(STDERR_FILENO, fresh->reasoning.data, fresh->reasoning.length);
        printer->reasoning_open = true;
    }
    if (fresh->answer.length)
        end_reasoning(printer);
    printer->failed = !printer->json && !cli_write_buf(&fresh->answer, printer->err);
    return !printer->failed;
}

static void log_ending(const struct service *service, const struct printer *printer,
                       const struct prompt *prompt, const struct completion *completion) {
    size_t count = completion->tokens.count;
    if (completion->finish == FINISH_CONTEXT_FULL)
        log_warning("the answer is cut short: the context of %d tokens is full",
                    service->runner.limits.max_seq_len);
    else if (completion->finish == FINISH_MAX_TOKENS && !completion->text.answer.length &&
             completion->text.reasoning.length)
        log_warning("the model was still reasoning after %zu tokens; raise --max-tokens", count);
    else if (completion->finish == FINISH_MAX_TOKENS && !printer->limit_was_asked)
        log_warning("the answer is cut short by the model's own limit; raise --max-tokens");
    log_debug("%zu prompt tokens in %.3f s, then %zu more in %.3f s", prompt->tokens.count,
              completion->first_token_seconds, count - 1,
              completion->seconds - completion->first_token_seconds);
}

static bool print_answer(struct service *service, const struct request *request,
                         const struct prompt *prompt, struct printer *printer, struct error *err) {
    struct completion completion = {0};
    bool ok = service_start(service, err) &&
              service_complete(service, request, prompt, print_text, printer, &completion, err) &&
              !printer->failed;
    end_reasoning(printer);
    if (ok && printer->json)
        ok = cli_write_json(
            openai_response(source_name(service->source), request, prompt, &completion), false,
            err);
    else if (ok)
        ok = cli_write("\n", 1, err);
    if (ok)
        log_ending(service, printer, prompt, &completion);
    runner_report(&service->runner);
    completion_release(&completion);
    return ok;
}

static bool print_plan(const struct service *service, const struct settings *settings,
                       const struct prompt *prompt, struct error *err) {
    cJSON *plan = cJSON_CreateObject();
    json_put(&plan, "settings", settings_to_json(settings));
    json_put(&plan, "memory", runner_memory_json(&service->runner));
    json_put(&plan, "prompt", json_new_text(prompt->text.text.data, prompt->text.text.length));
    json_put(&plan, "tokens", tokens_to_json(&prompt->tokens));
    return cli_write_json(plan, true, err);
}

/* A chat message loses the blank lines that end it; a raw text keeps them. */
static bool read_request(struct request *request, struct settings *settings, char *const *operands,
                         struct error *err) {
    struct buf *text = &request->text;
    if (!input_read(operands, INPUT_CLEANED, text, err))
        return false;
    bool raw = settings_on(settings, OPT_RAW);
    while (!raw && text->length && text->data[text->length - 1] == '\n')
        buf_set_length(text, text->length - 1);
    if (!text->length)
        return error_usage(err, "the prompt is empty; give it as an operand or on stdin");
    if (raw)
        return true;
    const char *system = settings_text(settings, OPT_SYSTEM);
    return (!system || request_add_message(request, "system", system, strlen(system), err)) &&
           request_add_message(request, "user", text->data, text->length, err);
}

static bool answer(struct settings *settings, char *const *operands, struct error *err) {
    struct service service = {0};
    struct request request = {0};
    struct prompt prompt = {0};
    bool chat = !settings_on(settings, OPT_RAW), dry_run = settings_on(settings, OPT_DRY_RUN);
    struct printer printer = {
        .json = settings_on(settings, OPT_RESPONSE_JSON),
        .show_reasoning = chat && settings_on(settings, OPT_SHOW_REASONING),
        .limit_was_asked = settings_given(settings, OPT_MAX_TOKENS),
        .err = err,
    };
    bool ok = read_request(&request, settings, operands, err) &&
              service_open(&service, settings, chat, err) &&
              request_apply_settings(&request, settings, err) &&
              settings_check_used(settings, chat ? "here" : "with --raw", err) &&
              service_prepare(&service, &request, &prompt, err) &&
              (dry_run ? print_plan(&service, settings, &prompt, err)
                       : print_answer(&service, &request, &prompt, &printer, err));
    prompt_release(&prompt);
    request_release(&request);
    service_release(&service);
    return ok;
}

static bool print_ids(const struct tokenizer *tokenizer, const struct buf *text,
                      struct error *err) {
    struct token_list tokens = {0};
    bool ok = tokenizer_encode(tokenizer, buf_str(text), text->length, false, &tokens, err) &&
              cli_write_json(tokens_to_json(&tokens), false, err);
    free(tokens.ids);
    return ok;
}

static bool decode_ids(const struct tokenizer *tokenizer, const cJSON *ids, struct buf *text,
                       struct error *err) {
    if (!cJSON_IsArray(ids))
        return error_fail(err, "the input is no JSON array; write ids as in [1, 2, 3]");
    struct detokenizer state = detokenizer_start(tokenizer, false);
    size_t number = 1;
    for (const cJSON *node = ids->child; node; node = node->next, number++) {
        int64_t id;
        if (!json_to_int(node, &id) || id < 0 || id >= tokenizer_size(tokenizer))
            return error_fail(err, "element %zu is not a token id from 0 to %d", number,
                              tokenizer_size(tokenizer) - 1);
        detokenizer_add(&state, (int32_t)id, text);
    }
    detokenizer_finish(&state, text);
    return true;
}

static bool print_decoded(const struct tokenizer *tokenizer, const struct buf *input,
                          struct error *err) {
    enum { MOST_IDS = 1 << 24 };
    struct buf text = {0};
    cJSON *ids = json_parse(input->data, input->length, MOST_IDS, err);
    bool ok = (ids || error_prefix(err, "the token ids")) && decode_ids(tokenizer, ids, &text, err);
    if (isatty(STDOUT_FILENO))
        buf_add_char(&text, '\n');
    ok = ok && cli_write_buf(&text, err);
    cJSON_Delete(ids);
    buf_release(&text);
    return ok;
}

static bool convert(struct settings *settings, char *const *operands, bool to_ids,
                    struct error *err) {
    /* Converting already does as these ask: no template, JSON, and one thread of the CPU. */
    const enum option_id satisfied[] = {OPT_RAW, OPT_RESPONSE_JSON, OPT_THREADS, OPT_DEVICE};
    for (size_t i = 0; i < COUNT_OF(satisfied); i++)
        settings_text(settings, satisfied[i]);
    struct buf input = {0};
    struct source *source = NULL;
    struct tokenizer *tokenizer = NULL;
    bool ok =
        input_read(operands, INPUT_EXACT, &input, err) &&
        (source = runner_open_source(settings, err)) &&
        settings_check_used(settings, to_ids ? "with --tokenize" : "with --detokenize", err) &&
        (tokenizer = tokenizer_load(source, err)) &&
        (to_ids ? print_ids : print_decoded)(tokenizer, &input, err);
    tokenizer_free(tokenizer);
    source_close(source);
    buf_release(&input);
    return ok;
}

static bool run(struct settings *settings, char *const *operands, struct error *err) {
    const char *model = settings_text(settings, OPT_MODEL);
    if (!model)
        return error_usage(err, "no model; name one with -m MODEL or MET_MODEL");
    if (str_equal(model, "-") && input_uses_stdin(operands))
        return error_usage(err, "stdin holds the model, so give the prompt as an operand");
    if (settings_on(settings, OPT_TOKENIZE))
        return convert(settings, operands, true, err);
    if (settings_on(settings, OPT_DETOKENIZE))
        return convert(settings, operands, false, err);
    return answer(settings, operands, err);
}

int main(int argc, char **argv) {
    return cli_main(&tool_gen, argc, argv, run);
}
