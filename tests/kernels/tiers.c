/* A case runs one kernel on random sizes within an arena. The reference and the tier get equal
 * arenas, which must be equal afterwards: so all bytes around the output are guard bytes. */
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "tests/kernels/check.h"

enum { REGION = 16384, ROUNDS = 150 };

struct arena {
    float out[REGION], in[REGION], more[REGION];
    char weights[4 * REGION * 2];
};

typedef void kernel_case(const struct cpu_tier *tier, struct arena *a, uint64_t seed);

/* An unaligned place, with guards before it. */
static float *somewhere(float *region, uint64_t *seed) {
    return region + random_int(seed, 16, 47);
}

static void product_case(const struct cpu_tier *tier, struct arena *a, uint64_t seed) {
    struct strip strips[3];
    struct product p = {
        .out = somewhere(a->out, &seed),
        .in = somewhere(a->in, &seed),
        .in_stride = random_int(&seed, 120, 130),
        .rows = random_int(&seed, 1, 20),
        .panels = random_int(&seed, 1, 11),
        .format = random_int(&seed, 0, PLAIN_FORMATS - 1),
        .strips = strips,
        .strip_count = random_int(&seed, 1, 3),
        .resume = random_int(&seed, 0, 1),
    };
    p.out_stride = p.panels * LANES + random_int(&seed, 0, 9);
    p.panel_stride = 128 * line_bytes(p.format);
    for (int i = 0; i < p.panels * 128 * LANES; i++)
        format_set(p.format, a->weights, i, a->more[i % REGION]);
    for (int i = 0; i < p.strip_count; i++)
        strips[i] = (struct strip){a->weights + random_int(&seed, 0, 80) * line_bytes(p.format),
                                   random_int(&seed, 1, 40), 512};
    tier->product(&p);
}

static void norm_case(const struct cpu_tier *tier, struct arena *a, uint64_t seed) {
    float *out = somewhere(a->out, &seed), *in = seed >> 40 & 1 ? out : a->in + 3;
    tier->norm(out, in, a->more + 1, random_int(&seed, 1, 700), 1e-6f);
}

static void add_case(const struct cpu_tier *tier, struct arena *a, uint64_t seed) {
    float *sum = somewhere(a->out, &seed);
    tier->add(sum, a->in + 1, random_int(&seed, 1, 700));
}

static void gate_case(const struct cpu_tier *tier, struct arena *a, uint64_t seed) {
    float *out = somewhere(a->out, &seed);
    int count = random_int(&seed, 1, 700);
    for (int i = 0; i < count; i += 3)
        a->in[i] *= 40; /* past both ends of exp's range */
    tier->gate(out, a->in, a->more + 5, count, random_int(&seed, 0, 1));
}

static void rotate_case(const struct cpu_tier *tier, struct arena *a, uint64_t seed) {
    float *head = somewhere(a->out, &seed);
    tier->rotate(head, a->in + 1, random_int(&seed, 1, 130));
}

static void narrow_case(const struct cpu_tier *tier, struct arena *a, uint64_t seed) {
    int count = random_int(&seed, 1, 700);
    for (int i = 0; i < count; i++) { /* from subnormal to saturating, with many exact ties */
        uint32_t bits = float_to_bits(ldexpf(a->in[i], random_int(&seed, -28, 18)));
        a->in[i] = float_from_bits(i % 2 ? bits : bits & 0xFFFFF000);
    }
    tier->narrow(a->weights + 6, a->in, count, random_int(&seed, 0, PLAIN_FORMATS - 1));
}

static void soften_case(const struct cpu_tier *tier, struct arena *a, uint64_t seed) {
    float *scores = somewhere(a->out, &seed);
    int lines = random_int(&seed, 1, 16);
    for (int masked = random_int(&seed, 0, LANES - 1); masked; masked--)
        scores[random_int(&seed, 0, lines * LANES - 1)] = -INFINITY;
    tier->soften(scores, lines, fabsf(a->more[0]) * 4 + 0.01f, (struct partial *)(a->in + 16));
}

static void merge_case(const struct cpu_tier *tier, struct arena *a, uint64_t seed) {
    struct partial *total = (struct partial *)somewhere(a->out, &seed);
    if (!random_int(&seed, 0, 3))
        total->peak = -INFINITY;
    tier->merge(total, (struct partial *)a->in, random_int(&seed, 1, 16),
                fabsf(a->more[0]) * 4 + 0.01f);
}

static const struct {
    const char *name;
    kernel_case *run;
} cases[] = {
    {"product", product_case}, {"norm", norm_case},     {"add", add_case},
    {"gate", gate_case},       {"rotate", rotate_case}, {"narrow", narrow_case},
    {"soften", soften_case},   {"merge", merge_case},
};

static double timed(kernel_case *run, const struct cpu_tier *tier, struct arena *a, uint64_t seed) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    run(tier, a, seed);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (double)(end.tv_sec - start.tv_sec) * 1e6 + (double)(end.tv_nsec - start.tv_nsec) * 1e-3;
}

void check_tier(const struct cpu_tier *tier, uint64_t seed) {
    static struct arena expected, found;
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        double reference_us = 0, tier_us = 0;
        bool same = true;
        for (int round = 0; same && round < ROUNDS; round++) {
            for (int i = 0; i < REGION; i++) {
                expected.out[i] = 5 * random_float(&seed);
                expected.in[i] = 5 * random_float(&seed);
                expected.more[i] = 5 * random_float(&seed);
            }
            found = expected;
            reference_us += timed(cases[c].run, &cpu_tier_ref, &expected, seed);
            tier_us += timed(cases[c].run, tier, &found, seed);
            same = !memcmp((char *)&expected, (char *)&found, sizeof found);
        }
        report(same, "%s %s equals the reference (%.2f us a case, against %.2f)", tier->name,
               cases[c].name, tier_us / ROUNDS, reference_us / ROUNDS);
    }
}
