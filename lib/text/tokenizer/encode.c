/* The way from text to ids: added tokens, the normalizer, the added tokens that are matched in
 * normalized text, the pre-tokenizer, BPE, the post-processor. */
#include "lib/base/utf8.h"
#include "lib/text/tokenizer/stages.h"

struct encoder {
    const struct tokenizer *tokenizer;
    struct normalizer_scratch normalizing;
    struct pretokenizer_scratch splitting;
    struct bpe_encoder bpe;
};

/* `at_start`: nothing comes before `text`. */
typedef bool stage_fn(struct encoder *e, struct slice text, bool at_start);

/* Appends the tokens of `set` that the text holds, and hands the text between them to `next`. */
static bool cut_at_added(struct encoder *e, const struct added_set *set, struct slice text,
                         bool at_start, stage_fn *next) {
    struct added_scan scan = {.set = set, .vocab = &e->tokenizer->model.vocab, .text = text};
    for (;; at_start = false) {
        struct slice before;
        int32_t id = added_next(&scan, &before);
        if (before.length && !next(e, before, at_start))
            return false;
        if (id < 0)
            return true;
        if (!token_list_add(e->bpe.out, &id, 1, e->bpe.err))
            return false;
    }
}

static bool encode_words(struct encoder *e, struct slice text, bool at_start) {
    return pretokenizer_apply(&e->tokenizer->pretokenizer, &e->splitting, text, at_start, &e->bpe);
}

static bool normalize_and_encode(struct encoder *e, struct slice text, bool at_start) {
    return normalizer_apply(&e->tokenizer->normalizer, &e->normalizing, &text, e->bpe.err) &&
           cut_at_added(e, &e->tokenizer->added.normalized, text, at_start, encode_words);
}

static bool encode(const struct tokenizer *tokenizer, struct slice text, struct token_list *out,
                   struct error *err) {
    /* BPE can spell a control token too, where the model's own vocabulary has it. */
    unsigned forbidden = slice_has_user_bytes(text) ? TOKEN_CONTROL : 0;
    struct encoder e = {
        .tokenizer = tokenizer,
        .bpe = {.bpe = &tokenizer->model,
                .text_length = text.length,
                .forbidden = forbidden,
                .out = out,
                .err = err},
    };
    bool ok = utf8_check(text.text, text.length, err) &&
              cut_at_added(&e, &tokenizer->added.raw, text, true, normalize_and_encode);
    normalizer_scratch_release(&e.normalizing);
    pretokenizer_scratch_release(&e.splitting);
    bpe_encoder_release(&e.bpe);
    return ok;
}

static bool encode_wrapped(const struct tokenizer *tokenizer, struct slice text, bool wrap,
                           struct token_list *out, struct error *err) {
    static const struct postprocessor none;
    const struct postprocessor *around = wrap ? &tokenizer->postprocessor : &none;
    return token_list_add(out, around->before.ids, around->before.count, err) &&
           encode(tokenizer, text, out, err) &&
           token_list_add(out, around->after.ids, around->after.count, err);
}

bool tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t length, bool wrap,
                      struct token_list *out, struct error *err) {
    const struct slice whole = {.text = length ? text : "", .length = length};
    return encode_wrapped(tokenizer, whole, wrap, out, err);
}

bool tokenizer_encode_prompt(const struct tokenizer *tokenizer, const struct prompt_text *prompt,
                             bool wrap, struct token_list *out, struct error *err) {
    if (prompt->from_user.length != prompt->text.length)
        return error_fail(err, "the prompt does not give the origin of every byte");
    return encode_wrapped(tokenizer, slice_of_prompt(prompt), wrap, out, err);
}
