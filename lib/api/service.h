/* A checkpoint that answers requests: template, tokenizer, model and engine together. */
#pragma once

#include "lib/api/request.h"
#include "lib/engine/runner.h"
#include "lib/text/chat.h"

/* Zero it before use. Releasing is safe at any stage. */
struct service {
    struct source *source;
    struct tokenizer *tokenizer;
    struct chat_template *chat; /* NULL if the model has none, or none was asked for */
    struct token_list end_tokens, chat_end_tokens;
    struct runner runner;
    struct engine *engine;
};

/* A request as the model will see it. */
struct prompt {
    struct prompt_text text;
    struct token_list tokens;
};

struct completion {
    struct output_text text;
    struct token_list tokens; /* the generated ones, an end token included */
    enum finish finish;       /* FINISH_NONE: the listener ended it */
    double first_token_seconds, seconds;
};

/* Called after every step with the text that is new, which may be none. False ends the answer. */
typedef bool text_listener(const struct output_text *fresh, void *context);

/* Reads and checks all but the weights' data. Adds the checkpoint's defaults to the settings. */
bool service_open(struct service *service, struct settings *settings, bool for_chat,
                  struct error *err);
/* Renders and tokenizes, and checks that the prompt fits. It needs no weights. */
bool service_prepare(const struct service *service, const struct request *request,
                     struct prompt *prompt, struct error *err);
bool service_start(struct service *service, struct error *err);
/* Fills the zeroed `completion`, which is to be released whatever the result. */
bool service_complete(struct service *service, const struct request *request,
                      const struct prompt *prompt, text_listener *listener, void *context,
                      struct completion *completion, struct error *err);

void service_release(struct service *service);
void prompt_release(struct prompt *prompt);
void completion_release(struct completion *completion);
