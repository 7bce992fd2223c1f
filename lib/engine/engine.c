#include "lib/engine/engine.h"

#include <stdlib.h>

#include "lib/base/util.h"

struct engine {
    struct stepper stepper;
    int max_seq_len;
    struct scheduler *scheduler;
    struct sampler *sampler;
};

struct engine *engine_new(struct stepper stepper, const struct engine_limits *limits,
                          struct error *err) {
    struct engine *engine = malloc(sizeof *engine);
    if (engine) {
        *engine = (struct engine){stepper, limits->max_seq_len, scheduler_new(&limits->scheduler),
                                  sampler_new(stepper.vocab)};
        if (engine->scheduler && engine->sampler)
            return engine;
    }
    engine_free(engine);
    error_memory(err);
    return NULL;
}

void engine_free(struct engine *engine) {
    if (!engine)
        return;
    scheduler_free(engine->scheduler);
    sampler_free(engine->sampler);
    free(engine);
}

bool engine_check_prompt(const struct token_list *prompt, int vocab, int max_seq_len,
                         struct error *err) {
    if (!prompt->count)
        return error_fail(err, "the prompt has no tokens");
    if (prompt->count >= (size_t)max_seq_len)
        return error_fail(
            err,
            "the prompt has %zu tokens, but the context holds %d, the answer "
            "included; shorten it, or enlarge the context (--max-seq-len, --rope-scale)",
            prompt->count, max_seq_len);
    for (size_t i = 0; i < prompt->count; i++)
        if (prompt->ids[i] < 0 || prompt->ids[i] >= vocab)
            return error_fail(err, "the prompt holds token %d, but the model has only %d tokens",
                              prompt->ids[i], vocab);
    return true;
}

static void free_generation(struct generation *g) {
    free(g->sequence.tokens);
    free(g->sequence.pages);
    buf_release(&g->text.reasoning);
    buf_release(&g->text.answer);
    output_free(g->output);
    free(g);
}

struct generation *engine_submit(struct engine *engine, const struct generation_spec *spec,
                                 struct error *err) {
    if (!engine_check_prompt(spec->prompt, engine->stepper.vocab, engine->max_seq_len, err))
        return NULL;
    struct generation *g = calloc(1, sizeof *g);
    if (!g) {
        error_memory(err);
        return NULL;
    }
    g->sequence.count = g->prompt_count = (int)spec->prompt->count;
    g->most_tokens = spec->max_tokens ? spec->max_tokens : INT32_MAX;
    g->sampling = spec->sampling;
    g->end_tokens = spec->end_tokens;
    size_t longest = MIN((size_t)g->prompt_count + g->most_tokens, (size_t)engine->max_seq_len);
    g->sequence.tokens = malloc(longest * sizeof(int32_t));
    g->sequence.pages = malloc(CEIL_DIV(longest, PAGE_TOKENS) * sizeof(int32_t));
    g->output = output_new(spec->tokenizer, &spec->rules, err);
    if (!g->output || !((g->sequence.tokens && g->sequence.pages) || error_memory(err))) {
        free_generation(g);
        return NULL;
    }
    memcpy(g->sequence.tokens, spec->prompt->ids, spec->prompt->count * sizeof(int32_t));
    scheduler_add(engine->scheduler, &g->sequence);
    return g;
}

void engine_release(struct engine *engine, struct generation *g) {
    if (!g)
        return;
    if (!g->finish)
        scheduler_remove(engine->scheduler, &g->sequence);
    free_generation(g);
}

static bool is_end_token(const struct generation *g, int32_t token) {
    for (size_t i = 0; i < g->end_tokens->count; i++)
        if (g->end_tokens->ids[i] == token)
            return true;
    return false;
}

/* Samples and records one token, and says whether that ends the generation. */
static enum finish advance(struct engine *engine, struct generation *g, float *logits) {
    struct sequence *sequence = &g->sequence;
    int32_t token =
        sampler_pick(engine->sampler, logits, &g->sampling,
                     (struct history){sequence->tokens, sequence->count, g->prompt_count});
    if (token < 0)
        return FINISH_BAD_LOGITS;
    sequence->tokens[sequence->count++] = token;
    if (is_end_token(g, token) || output_add(g->output, token, &g->text))
        return FINISH_STOP;
    if (sequence->count - g->prompt_count == g->most_tokens)
        return FINISH_MAX_TOKENS;
    return sequence->count == engine->max_seq_len ? FINISH_CONTEXT_FULL : FINISH_NONE;
}

bool engine_step(struct engine *engine) {
    const struct stepper *stepper = &engine->stepper;
    struct plan plan = scheduler_plan(engine->scheduler);
    if (!plan.step.batch.count)
        return false;
    stepper->run(stepper->model, &plan.step);
    for (int i = 0; i < plan.step.output_count; i++) {
        struct generation *g = (struct generation *)plan.sampled[i];
        g->finish = advance(engine, g, stepper->logits(stepper->model, i));
        if (g->finish) {
            output_finish(g->output, &g->text);
            scheduler_remove(engine->scheduler, &g->sequence);
        }
    }
    return true;
}
