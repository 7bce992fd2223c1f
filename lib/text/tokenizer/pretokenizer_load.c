/* Reads the `pre_tokenizer` of a tokenizer.json into simple steps. */
#include "lib/text/tokenizer/pretokenizer.h"

#define GPT2_WORDS \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define PUNCTUATION "[\\p{P}$+<=>^`|~]"

static struct pretokenizer_step *add_step(struct pretokenizer *pretokenizer, int kind) {
    struct pretokenizer_step *step = &pretokenizer->steps[pretokenizer->count++];
    step->kind = kind;
    return step;
}

/* Takes `pattern`, which is NULL if compiling it failed. */
static bool add_split(struct pretokenizer *pretokenizer, pcre2_code *pattern, int behavior,
                      bool invert) {
    struct pretokenizer_step *step = add_step(pretokenizer, PRETOKENIZE_SPLIT);
    step->pattern = pattern;
    step->behavior = behavior;
    step->invert = invert;
    return pattern;
}

static bool read_behavior(const cJSON *json, int *behavior, struct error *err) {
    static const char *const names[] = {"Isolated", "Removed", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    *behavior = SPLIT_ISOLATED;
    return steps_read_choice(json, "behavior", names, COUNT_OF(names), behavior, err);
}

static bool read_split(void *pretokenizer, const cJSON *json, struct error *err) {
    int behavior;
    bool invert = false;
    return read_behavior(json, &behavior, err) && json_read_bool(json, "invert", &invert, err) &&
           add_split(pretokenizer, pattern_from_step(json, err), behavior, invert);
}

static bool read_punctuation(void *pretokenizer, const cJSON *json, struct error *err) {
    int behavior;
    return read_behavior(json, &behavior, err) &&
           add_split(pretokenizer, pattern_from_regex(PUNCTUATION, err), behavior, false);
}

static bool read_digits(void *pretokenizer, const cJSON *json, struct error *err) {
    bool individual = false;
    return json_read_bool(json, "individual_digits", &individual, err) &&
           add_split(pretokenizer, pattern_from_regex("\\p{N}", err),
                     individual ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS, false);
}

/* Each step that respells makes the text longer, so a chain of them could exhaust memory. */
static bool claim_respelling(struct pretokenizer *pretokenizer, struct error *err) {
    if (pretokenizer->respells)
        return error_fail(err, "a second ByteLevel or Metaspace step is not supported");
    pretokenizer->respells = true;
    return true;
}

static bool read_byte_level(void *pretokenizer, const cJSON *json, struct error *err) {
    bool add_prefix_space = true, use_regex = true;
    if (!claim_respelling(pretokenizer, err) ||
        !json_read_bool(json, "add_prefix_space", &add_prefix_space, err) ||
        !json_read_bool(json, "use_regex", &use_regex, err))
        return false;
    if (add_prefix_space) {
        struct pretokenizer_step *step = add_step(pretokenizer, PRETOKENIZE_SPACES);
        step->scheme = PREPEND_ALWAYS;
        buf_add_char(&step->space, ' ');
        if (!buf_check(&step->space, err))
            return false;
    }
    if (use_regex &&
        !add_split(pretokenizer, pattern_from_regex(GPT2_WORDS, err), SPLIT_ISOLATED, false))
        return false;
    add_step(pretokenizer, PRETOKENIZE_BYTES);
    return true;
}

static bool read_metaspace(void *pretokenizer, const cJSON *json, struct error *err) {
    bool split = true;
    if (!claim_respelling(pretokenizer, err) || !json_read_bool(json, "split", &split, err))
        return false;
    struct pretokenizer_step *step = add_step(pretokenizer, PRETOKENIZE_SPACES);
    if (!steps_read_metaspace(json, &step->space, &step->scheme, err))
        return false;
    /* Which piece is first would then depend on where each byte was before the normalizer. */
    if (step->scheme == PREPEND_FIRST && step != ((struct pretokenizer *)pretokenizer)->steps)
        return error_fail(err, "the prepend_scheme 'first' is not supported after another step");
    return !split || add_split(pretokenizer, pattern_from_text(slice_of_buf(&step->space), err),
                               SPLIT_WITH_NEXT, false);
}

bool pretokenizer_load(struct pretokenizer *pretokenizer, const cJSON *root, struct error *err) {
    static const struct step_type types[] = {
        {"Split", read_split},          {"Punctuation", read_punctuation}, {"Digits", read_digits},
        {"ByteLevel", read_byte_level}, {"Metaspace", read_metaspace},
    };
    static const struct stage_format format = {"pre_tokenizer", "pretokenizers", types,
                                               COUNT_OF(types)};
    return steps_read(root, &format, pretokenizer, err);
}

void pretokenizer_release(struct pretokenizer *pretokenizer) {
    for (size_t i = 0; i < pretokenizer->count; i++) {
        pcre2_code_free(pretokenizer->steps[i].pattern);
        buf_release(&pretokenizer->steps[i].space);
    }
    *pretokenizer = (struct pretokenizer){0};
}
