/* OpenAI's wire format. These return NULL when memory runs out. */
#pragma once

#include "lib/api/service.h"

/* A chat.completion, or a text_completion for a request without messages. Beyond OpenAI's fields
 * it has `seed`, and the choice has `token_ids`. Its id derives from the prompt and the seed. */
cJSON *openai_response(const char *model, const struct request *request,
                       const struct prompt *prompt, const struct completion *completion);

cJSON *tokens_to_json(const struct token_list *tokens);
