#include "lib/api/service.h"

#include <malloc.h>
#include <stdlib.h>

#include "lib/api/generation_config.h"
#include "lib/base/util.h"

/* Some checkpoints name the token that ends a turn only in their tokenizer's files. */
static bool open_chat(struct service *service, struct settings *settings, struct error *err) {
    if (!chat_template_load(service->source, settings_text(settings, OPT_CHAT_TEMPLATE),
                            &service->chat, err))
        return false;
    if (!service->chat)
        return true;
    tokenizer_reserve_markers(service->tokenizer, chat_template_source(service->chat));
    const char *eos = chat_template_special_token(service->chat, "eos_token");
    int32_t id = eos ? tokenizer_find(service->tokenizer, eos) : -1;
    const struct token_list *ends = &service->end_tokens;
    return token_list_add(&service->chat_end_tokens, ends->ids, ends->count, err) &&
           (id < 0 || token_list_add(&service->chat_end_tokens, &id, 1, err));
}

bool service_open(struct service *service, struct settings *settings, bool for_chat,
                  struct error *err) {
    /* Requests take turns here, so the cache need hold only one context. */
    if (!settings_set_int(settings, OPT_MAX_BATCH_SIZE, 1, FROM_DEFAULT, err))
        return false;
    service->source = runner_open_source(settings, err);
    cJSON *config = service->source ? runner_read_config(service->source, err) : NULL;
    bool ok = config && runner_plan(&service->runner, config, service->source, settings, err) &&
              generation_config_read(service->source, config, settings, &service->end_tokens, err);
    cJSON_Delete(config);
    service->tokenizer = ok ? tokenizer_load(service->source, err) : NULL;
    return service->tokenizer && (!for_chat || open_chat(service, settings, err));
}

/* A variable that the template never reads cannot take effect. */
static bool check_vars_used(const struct chat_template *chat, const cJSON *vars,
                            struct error *err) {
    const cJSON *variable;
    cJSON_ArrayForEach(variable, vars) {
        if (!chat_template_reads(chat, variable->string))
            return error_usage(
                err,
                "this chat template has no variable '%s'; leave out the "
                "--disable-thinking, --default-chat-template-kwargs or MODEL.toml key that sets it",
                variable->string);
    }
    return true;
}

static bool prepare_chat(const struct service *service, const struct request *request,
                         struct prompt *prompt, struct error *err) {
    if (!service->chat)
        return error_usage(err, "'%s' has no chat template; use --raw, or --chat-template FILE",
                           source_name(service->source));
    const struct chat_input input = {
        .messages = request->messages,
        .kwargs = request->template_vars,
        .add_generation_prompt = true,
        .now = request->created,
    };
    return check_vars_used(service->chat, request->template_vars, err) &&
           chat_template_render(service->chat, &input, &prompt->text, err) &&
           tokenizer_encode_prompt(service->tokenizer, &prompt->text, &prompt->tokens, err);
}

static bool prepare_text(const struct service *service, const struct buf *text,
                         struct prompt *prompt, struct error *err) {
    buf_add(&prompt->text.text, text->data, text->length);
    return buf_check(&prompt->text.text, err) &&
           tokenizer_encode(service->tokenizer, buf_str(text), text->length, true, &prompt->tokens,
                            err);
}

bool service_prepare(const struct service *service, const struct request *request,
                     struct prompt *prompt, struct error *err) {
    bool ok = request->messages ? prepare_chat(service, request, prompt, err)
                                : prepare_text(service, &request->text, prompt, err);
    return ok && engine_check_prompt(&prompt->tokens, service->runner.model->description.vocab,
                                     service->runner.limits.max_seq_len, err);
}

bool service_start(struct service *service, struct error *err) {
    malloc_trim(0); /* what parsing tokenizer.json left free must not add to the peak */
    if (!runner_start(&service->runner, err))
        return false;
    service->engine = engine_new(runner_stepper(&service->runner), &service->runner.limits, err);
    return service->engine;
}

static bool move_text(struct buf *to, struct buf *from, struct error *err) {
    buf_add(to, from->data, from->length);
    buf_set_length(from, 0);
    return buf_check(from, err) && buf_check(to, err);
}

static bool run_to_end(struct engine *engine, struct generation *g, text_listener *listener,
                       void *context, struct completion *completion, struct error *err) {
    double started = clock_seconds();
    for (bool wanted = true; wanted && !g->finish;) {
        engine_step(engine);
        completion->seconds = clock_seconds() - started;
        if (g->sequence.count <= g->prompt_count + 1)
            completion->first_token_seconds = completion->seconds;
        wanted = listener(&g->text, context);
        if (!move_text(&completion->text.reasoning, &g->text.reasoning, err) ||
            !move_text(&completion->text.answer, &g->text.answer, err))
            return false;
    }
    if (g->finish == FINISH_BAD_LOGITS)
        return error_fail(err, "the model's logits are not finite; its weights are damaged, or a "
                               "RoPE setting is extreme");
    completion->finish = g->finish;
    return token_list_add(&completion->tokens, g->sequence.tokens + g->prompt_count,
                          g->sequence.count - g->prompt_count, err);
}

bool service_complete(struct service *service, const struct request *request,
                      const struct prompt *prompt, text_listener *listener, void *context,
                      struct completion *completion, struct error *err) {
    const struct generation_spec spec = {
        .prompt = &prompt->tokens,
        .max_tokens = request->max_tokens,
        .sampling = request->sampling,
        .end_tokens = request->messages ? &service->chat_end_tokens : &service->end_tokens,
        .tokenizer = service->tokenizer,
        .rules = {.prompt = request->messages ? &prompt->text : NULL,
                  .stops = request->stops,
                  .stop_count = request->stop_count},
    };
    struct generation *g = engine_submit(service->engine, &spec, err);
    bool ok = g && run_to_end(service->engine, g, listener, context, completion, err);
    engine_release(service->engine, g);
    return ok;
}

void service_release(struct service *service) {
    engine_free(service->engine);
    runner_release(&service->runner);
    free(service->end_tokens.ids);
    free(service->chat_end_tokens.ids);
    chat_template_free(service->chat);
    tokenizer_free(service->tokenizer);
    source_close(service->source);
    *service = (struct service){0};
}

void prompt_release(struct prompt *prompt) {
    prompt_text_release(&prompt->text);
    free(prompt->tokens.ids);
    *prompt = (struct prompt){0};
}

void completion_release(struct completion *completion) {
    buf_release(&completion->text.reasoning);
    buf_release(&completion->text.answer);
    free(completion->tokens.ids);
    *completion = (struct completion){0};
}
