/* The reference kernels: plain C that defines the bits of every CPU tier. */
#include "kernels/cpu/tier.h"
#include "kernels/elementary.h"

static float chain(const struct product *p, const float *in, int panel, int lane, float sum) {
    for (const struct strip *strip = p->strips; strip < p->strips + p->strip_count; strip++) {
        const char *line = strip->lines + panel * p->panel_stride;
        for (int k = 0; k < strip->depth; k++, line += line_bytes(p->format))
            sum = fmaf(*in++, format_get(p->format, line, line_slot(p->format, lane)), sum);
    }
    return sum;
}

static void product(const struct product *p) {
    for (int row = 0; row < p->rows; row++) {
        float *out = p->out + row * p->out_stride;
        const float *in = p->in + row * p->in_stride;
        for (int i = 0; i < p->panels * LANES; i++)
            out[i] = chain(p, in, i / LANES, i % LANES, p->resume ? out[i] : 0);
    }
}

static void norm(float *out, const float *in, const float *weight, int count, float eps) {
    float squares[LANES] = {0};
    for (int i = 0; i < count; i++)
        squares[i % LANES] = fmaf(in[i], in[i], squares[i % LANES]);
    float scale = 1 / sqrtf(lanes_sum(squares) / (float)count + eps);
    for (int i = 0; i < count; i++)
        out[i] = in[i] * scale * weight[i];
}

static void add(float *sum, const float *term, int count) {
    for (int i = 0; i < count; i++)
        sum[i] += term[i];
}

static void gate(float *out, const float *gates, const float *up, int count,
                 enum activation activation) {
    for (int i = 0; i < count; i++) {
        float x = gates[i];
        float logit = activation == ACTIVATION_SILU ? x : x * (GELU_LINEAR + GELU_CUBIC * (x * x));
        out[i] = x / (1 + elementary_exp(-logit)) * up[i];
    }
}

static void rotate(float *head, const float *angles, int half) {
    for (int i = 0; i < half; i++) {
        float x = head[i], y = head[half + i], cosine = angles[i], sine = angles[half + i];
        head[i] = x * cosine - y * sine;
        head[half + i] = y * cosine + x * sine;
    }
}

static void narrow(void *out, const float *in, int count, enum format format) {
    for (int i = 0; i < count; i++)
        format_set(format, out, i, in[i]);
}

static void soften(float *scores, int lines, float scale, struct partial *partial) {
    float peak = -INFINITY, sums[LANES] = {0};
    for (int i = 0; i < lines * LANES; i++)
        peak = scores[i] > peak ? scores[i] : peak;
    for (int i = 0; i < lines * LANES; i++) {
        scores[i] = elementary_exp((scores[i] - peak) * scale);
        sums[i % LANES] += scores[i];
    }
    partial->peak = peak;
    partial->sum = lanes_sum(sums);
}

static void merge(struct partial *total, const struct partial *next, int lines, float scale) {
    float peak = next->peak > total->peak ? next->peak : total->peak;
    float keep = elementary_exp((total->peak - peak) * scale);
    float take = elementary_exp((next->peak - peak) * scale);
    total->peak = peak;
    total->sum = total->sum * keep + next->sum * take;
    for (int i = 0; i < lines * LANES; i++)
        total->values[i] = total->values[i] * keep + next->values[i] * take;
}

static double spin(double count) {
    volatile float sum = 0;
    long rounds = (long)(count / 64);
    for (long i = 0; i < rounds; i++)
        sum = fmaf(sum, 0.5f, 1);
    return (double)rounds;
}

const struct cpu_tier cpu_tier_ref = {
    .name = "ref",
    .tile_lines = 1,
    .product = product,
    .norm = norm,
    .add = add,
    .gate = gate,
    .rotate = rotate,
    .narrow = narrow,
    .soften = soften,
    .merge = merge,
    .spin = spin,
};
