#include "lib/bench/probe.h"

#include "lib/base/log.h"

enum { FEW = 4, MANY = 16 }; /* words or ids; short, to fit any context */

struct answer {
    int tokens; /* of the prompt; 0 after a failure */
    int status;
    struct error why;
};

static struct answer ask(const struct target *target, struct client *client, int length,
                         uint64_t seed) {
    struct sample sample = {0};
    struct random_prompt prompt = {.own_seed = prompt_seed(seed, (uint64_t)length), .own = length};
    sample_take(&sample, client, target, &prompt, 1);
    struct answer answer = {.tokens = sample.failed ? 0 : sample.input_tokens,
                            .status = sample.status};
    if (!answer.status && target->timeout && sample.ended - sample.sent >= target->timeout * 0.99)
        answer.status = 408; /* a slow server is not one that is out of reach */
    error_fail(&answer.why, "%s", sample.failed ? sample_failure(&sample) : "it counts no tokens");
    sample_release(&sample);
    return answer;
}

/* Fails for an answer that every later request would get too. */
static bool check_usable(const struct answer *answer, struct error *err) {
    int status = answer->status;
    if (status == 200 || status == 408 || status == 429 || status >= 500)
        return true;
    return error_fail(err, "%s%s", answer->why.message,
                      status == 401 ? "; check --api-key or MET_API_KEY" : "");
}

/* Two lengths tell the tokens of each word from those of the template. */
static bool weigh_words(struct target *target, struct client *client, const struct answer *few,
                        uint64_t seed, struct error *err) {
    struct answer many = few->tokens ? ask(target, client, MANY, seed) : *few;
    if (!check_usable(&many, err))
        return false;
    if (many.tokens - few->tokens < MANY - FEW) {
        target->word_tokens = 1;
        log_warning("cannot learn the server's token counts, so a word is taken for a token%s%s",
                    many.tokens ? "" : ": ", many.tokens ? "" : many.why.message);
        return true;
    }
    target->word_tokens = (double)(many.tokens - few->tokens) / (MANY - FEW);
    target->framing = few->tokens - FEW * target->word_tokens;
    log_debug("a word takes %g tokens, and the server adds %g", target->word_tokens,
              target->framing);
    return true;
}

bool probe_target(struct target *target, struct client *client, bool may_fall_back, uint64_t seed,
                  struct error *err) {
    struct answer answer = ask(target, client, FEW, seed);
    bool refused = answer.status == 400 || answer.status == 422 || answer.status == 500;
    if (!target->text && may_fall_back && refused) {
        target->text = true;
        struct answer in_words = ask(target, client, FEW, seed);
        target->text = in_words.tokens;
        if (target->text)
            log_info("sending words, since token ids were refused: %s", answer.why.message);
        answer = in_words;
    }
    return target->text ? weigh_words(target, client, &answer, seed, err)
                        : check_usable(&answer, err);
}
