/* The frequencies of each kind of rotary table. */
#include <math.h>

#include "lib/model/rope.h"

/* Each of these gives what frequency `i`, which is `plain` unstretched, is divided by. */
static double llama3_divisor(const struct rope *rope, double plain) {
    double turns = rope->original_context * plain / (2 * M_PI);
    if (turns <= rope->llama3.low || turns >= rope->llama3.high)
        return turns <= rope->llama3.low ? rope->factor : 1;
    double kept = (turns - rope->llama3.low) / (rope->llama3.high - rope->llama3.low);
    return 1 / ((1 - kept) / rope->factor + kept);
}

/* The index of the frequency that turns so often in the original context. */
static double yarn_index(const struct rope *rope, double turns) {
    return rope->dims * log(rope->original_context / (turns * 2 * M_PI)) / (2 * log(rope->theta));
}

static double yarn_divisor(const struct rope *rope, int i) {
    double low = yarn_index(rope, rope->yarn.beta_fast);
    double high = yarn_index(rope, rope->yarn.beta_slow);
    low = fmax(rope->yarn.truncate ? floor(low) : low, 0);
    high = fmin(rope->yarn.truncate ? ceil(high) : high, rope->dims - 1);
    double ramp = (i - low) / (high == low ? 0.001 : high - low);
    double kept = (1 - fmin(fmax(ramp, 0), 1)) * rope->yarn.mix;
    return 1 / ((1 - kept) / rope->factor + kept);
}

static double divisor(const struct rope *rope, int i, double plain, int max_seq_len) {
    switch (rope->kind) {
    case ROPE_LLAMA3:
        return llama3_divisor(rope, plain);
    case ROPE_YARN:
        return yarn_divisor(rope, i);
    case ROPE_LONGROPE:
        return max_seq_len > rope->original_context ? rope->longrope.beyond[i]
                                                    : rope->longrope.within[i];
    default:
        return rope->factor;
    }
}

static double magnitude(const struct rope *rope) {
    if (rope->magnitude)
        return rope->magnitude;
    double stretch = log(fmax(rope->factor, 1));
    if (rope->kind == ROPE_LONGROPE)
        return sqrt(1 + stretch / log(fmax(rope->original_context, 2)));
    if (rope->kind != ROPE_YARN)
        return 1;
    if (!rope->yarn.mscale || !rope->yarn.mscale_all_dim)
        return rope->yarn.gain * (0.1 * stretch + 1);
    return rope->yarn.gain * (0.1 * rope->yarn.mscale * stretch + 1) /
           (0.1 * rope->yarn.mscale_all_dim * stretch + 1);
}

float rope_table(const struct rope *rope, int max_seq_len, float *frequencies) {
    for (int i = 0; i < rope->dims / 2; i++) {
        /* Rounded to FP32 where transformers rounds, so that far positions agree with it. */
        float exponent = (float)(2 * i) / (float)rope->dims;
        float plain = 1 / (float)pow(rope->theta, exponent);
        frequencies[i] = (float)(plain / divisor(rope, i, plain, max_seq_len));
    }
    return (float)magnitude(rope);
}
