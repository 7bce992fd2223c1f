/* Runs generations side by side: schedule, forward, sample. All calls come from one thread. */
#pragma once

#include "lib/engine/sampler.h"
#include "lib/engine/scheduler.h"
#include "lib/text/output.h"

/* The model as the engine sees it: forward_run and forward_logits, or a script. */
struct stepper {
    void (*run)(void *model, const struct step *step);
    float *(*logits)(void *model, int output);
    void *model;
    int vocab;
};

struct engine_limits {
    struct scheduler_limits scheduler;
    int max_seq_len; /* at most the tokens that the pool holds */
};

struct generation_spec {
    const struct token_list *prompt; /* copied */
    int max_tokens;                  /* 0, or more than fits: until the context is full */
    struct sampling sampling;
    const struct token_list *end_tokens; /* these outlive the generation */
    const struct tokenizer *tokenizer;
    struct output_rules rules;
};

enum finish {
    FINISH_NONE,
    FINISH_STOP,         /* an end token or a stop string */
    FINISH_MAX_TOKENS,   /* the request's limit */
    FINISH_CONTEXT_FULL, /* the engine's */
    FINISH_BAD_LOGITS,
};

/* The owner reads the first four fields between steps, and may drain `text`. */
struct generation {
    struct sequence sequence; /* its tokens are the prompt's, then the generated ones */
    int prompt_count;
    enum finish finish;
    struct output_text text;

    int most_tokens;
    struct sampling sampling;
    const struct token_list *end_tokens;
    struct output *output;
};

struct engine;

struct engine *engine_new(struct stepper stepper, const struct engine_limits *limits,
                          struct error *err);
void engine_free(struct engine *engine);

/* Refuses a prompt that is empty, leaves no room for an answer, or has a token out of range. */
bool engine_check_prompt(const struct token_list *prompt, int vocab, int max_seq_len,
                         struct error *err);

struct generation *engine_submit(struct engine *engine, const struct generation_spec *spec,
                                 struct error *err);
/* Advances the unfinished generations. Returns false if there was none. */
bool engine_step(struct engine *engine);
/* Frees a generation, and so cancels an unfinished one. */
void engine_release(struct engine *engine, struct generation *generation);
