#include "lib/api/openai.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

cJSON *tokens_to_json(const struct token_list *tokens) {
    struct buf text = {0};
    buf_add_char(&text, '[');
    for (size_t i = 0; i < tokens->count; i++)
        buf_printf(&text, "%s%d", i ? "," : "", tokens->ids[i]);
    buf_add_char(&text, ']');
    cJSON *json = text.failed ? NULL : cJSON_CreateRaw(text.data);
    buf_release(&text);
    return json;
}

static cJSON *text_of(const struct buf *text) {
    return json_new_text(text->data, text->length);
}

/* Clients disagree on the name of the reasoning field, so it stands under both. */
static cJSON *message_of(const struct output_text *text) {
    cJSON *message = cJSON_CreateObject();
    json_put(&message, "role", cJSON_CreateString("assistant"));
    json_put(&message, "content", text_of(&text->answer));
    if (text->reasoning.length) {
        json_put(&message, "reasoning_content", text_of(&text->reasoning));
        json_put(&message, "reasoning", text_of(&text->reasoning));
    }
    return message;
}

static cJSON *choices_of(const struct completion *completion, bool chat) {
    cJSON *choice = cJSON_CreateObject(), *choices = cJSON_CreateArray();
    json_put(&choice, "index", json_new_int(0));
    if (chat)
        json_put(&choice, "message", message_of(&completion->text));
    else
        json_put(&choice, "text", text_of(&completion->text.answer));
    json_put(&choice, "logprobs", cJSON_CreateNull());
    json_put(&choice, "finish_reason",
             cJSON_CreateString(completion->finish == FINISH_STOP ? "stop" : "length"));
    json_put(&choice, "token_ids", tokens_to_json(&completion->tokens));
    json_push(&choices, choice);
    return choices;
}

static cJSON *usage_of(int64_t prompt_tokens, int64_t completion_tokens) {
    cJSON *usage = cJSON_CreateObject();
    json_put(&usage, "prompt_tokens", json_new_int(prompt_tokens));
    json_put(&usage, "completion_tokens", json_new_int(completion_tokens));
    json_put(&usage, "total_tokens", json_new_int(prompt_tokens + completion_tokens));
    return usage;
}

cJSON *openai_response(const char *model, const struct request *request,
                       const struct prompt *prompt, const struct completion *completion) {
    const struct token_list *tokens = &prompt->tokens;
    bool chat = request->messages;
    char id[32];
    snprintf(id, sizeof id, "%s-%016" PRIx64, chat ? "chatcmpl" : "cmpl",
             XXH64(tokens->ids, tokens->count * sizeof *tokens->ids, request->sampling.seed));
    cJSON *response = cJSON_CreateObject();
    json_put(&response, "id", cJSON_CreateString(id));
    json_put(&response, "object", cJSON_CreateString(chat ? "chat.completion" : "text_completion"));
    json_put(&response, "created", json_new_int(request->created));
    json_put(&response, "model", json_new_path(model));
    json_put(&response, "choices", choices_of(completion, chat));
    json_put(&response, "usage",
             usage_of((int64_t)tokens->count, (int64_t)completion->tokens.count));
    json_put(&response, "seed", json_new_int((int64_t)request->sampling.seed));
    return response;
}
