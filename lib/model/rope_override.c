/* The --rope-* and --yarn-* options, which mean what they mean in llama-server. */
#include <math.h>

#include "lib/base/log.h"
#include "lib/base/util.h"
#include "lib/model/rope.h"

/* The factor that the user gave, or 0. */
static bool read_factor(struct settings *settings, double *factor, struct error *err) {
    double scale = settings_number(settings, OPT_ROPE_SCALE);
    double freq_scale = settings_number(settings, OPT_ROPE_FREQ_SCALE);
    if (scale && freq_scale && fabs(scale * freq_scale - 1) > 1e-4)
        return error_usage(err, "--rope-scale %g and --rope-freq-scale %g disagree; give only one",
                           scale, freq_scale);
    *factor = scale ? scale : freq_scale ? 1 / freq_scale : 0;
    return true;
}

static bool choose_kind(const struct rope *rope, const char *scaling, double factor,
                        enum rope_kind *kind, struct error *err) {
    if (scaling)
        *kind = str_equal(scaling, "none")     ? ROPE_PLAIN
                : str_equal(scaling, "linear") ? ROPE_LINEAR
                                               : ROPE_YARN;
    else
        *kind = factor && rope->kind == ROPE_PLAIN ? ROPE_LINEAR : rope->kind;
    if (factor && (*kind == ROPE_LLAMA3 || *kind == ROPE_LONGROPE))
        return error_usage(err,
                           "a scale cannot be added to this model's '%s' RoPE; replace it with "
                           "--rope-scaling linear, or drop it with --rope-scaling none",
                           rope_kind_names[*kind]);
    if (factor && *kind == ROPE_PLAIN)
        log_warning("--rope-scaling none leaves positions unscaled, whatever scale is given");
    return true;
}

static void change_kind(struct rope *rope, enum rope_kind kind, int context) {
    bool had_factor = rope->kind == ROPE_LINEAR || rope->kind == ROPE_YARN;
    if (kind != ROPE_LINEAR || !had_factor)
        rope->factor = 1;
    rope->kind = kind;
    rope->magnitude = 0;
    rope->original_context = context;
}

/* A knob's value, or -1 if it is as trained. Without YaRN it has nothing to tune. */
static double knob(struct settings *settings, enum option_id id, const struct rope *rope) {
    double value = settings_number(settings, id);
    if (value == -1 || (id == OPT_YARN_ORIG_CTX && value == 0))
        return -1;
    if (rope->kind == ROPE_YARN)
        return value;
    log_warning("--%s has no effect without YaRN; add --rope-scaling yarn", option_table[id].name);
    return -1;
}

static void tune_yarn(struct rope *rope, struct settings *settings) {
    double original = knob(settings, OPT_YARN_ORIG_CTX, rope);
    double mix = knob(settings, OPT_YARN_EXT_FACTOR, rope);
    double magnitude = knob(settings, OPT_YARN_ATTN_FACTOR, rope);
    double beta_fast = knob(settings, OPT_YARN_BETA_FAST, rope);
    double beta_slow = knob(settings, OPT_YARN_BETA_SLOW, rope);
    rope->original_context = original > 0 ? (int)original : rope->original_context;
    rope->yarn.mix = mix >= 0 ? mix : rope->yarn.mix;
    rope->yarn.beta_fast = beta_fast > 0 ? beta_fast : rope->yarn.beta_fast;
    rope->yarn.beta_slow = beta_slow > 0 ? beta_slow : rope->yarn.beta_slow;
    if (mix == 0)
        rope->magnitude = magnitude > 0 ? magnitude : 1;
    else if (magnitude > 0)
        log_warning("--yarn-attn-factor counts only with --yarn-ext-factor 0");
}

static bool refuse_all(const struct settings *settings, struct error *err) {
    enum option_id id = settings_first_given(settings, GROUP_ROPE);
    return id == OPTION_COUNT ||
           error_usage(err, "--%s reaches no layer of this model; leave it out",
                       option_table[id].name);
}

bool rope_override(struct rope *rope, int *context, struct settings *settings, struct error *err) {
    if (!rope)
        return refuse_all(settings, err);
    double factor, theta = settings_number(settings, OPT_ROPE_FREQ_BASE);
    enum rope_kind kind;
    if (!read_factor(settings, &factor, err) ||
        !choose_kind(rope, settings_text(settings, OPT_ROPE_SCALING), factor, &kind, err))
        return false;

    /* The context before any stretching: a stated one includes a declared linear factor. */
    double native = rope->kind == ROPE_YARN     ? rope->original_context
                    : rope->kind == ROPE_LINEAR ? *context / rope->factor
                                                : *context;
    if (kind != rope->kind)
        change_kind(rope, kind, *context);
    rope->factor = factor && kind != ROPE_PLAIN ? factor : rope->factor;
    rope->theta = theta ? theta : rope->theta;
    tune_yarn(rope, settings);

    if (kind == ROPE_LINEAR)
        *context = (int)fmin(fmax(*context, round(native * rope->factor)), MAX_CONTEXT);
    *context = rope_context(rope, *context);
    return true;
}
