/* Turns rows of a weight tensor into codes and scales, on all threads. A row's bytes do not depend
 * on the threads, nor on how the tensor is cut into calls. */
#pragma once

#include <math.h>

#include "lib/quant/fit.h"
#include "lib/quant/recipe.h"

/* A call starts at a multiple of this many rows. */
enum { ENCODER_ROWS = 128 };

struct encoder;

/* `widest` is the most inputs that a projection has. `threads` are the pools' that it is given. */
struct encoder *encoder_new(const struct recipe *recipe, const struct tensor_set *tensors,
                            int widest, int threads, struct error *err);
void encoder_free(struct encoder *encoder);
/* What it takes for each thread. */
uint64_t encoder_thread_bytes(const struct recipe *recipe, int widest);

struct encoding {
    const struct projection *projection;
    const struct member *member;
    const struct fit *fit; /* a zeroed one, where there is no data */
    int first, count;      /* the rows */

    char *codes, *scales; /* for those rows. Each has its own scales, even where a block shares */
    double error, energy; /* sums of squares, added to: of the weights' changes, and of them */
};

bool encoder_run(struct encoder *encoder, struct pool *pool, struct encoding *job,
                 struct error *err);

static inline float encoding_error(const struct encoding *job) {
    return job->energy > 0 ? (float)sqrt(job->error / job->energy) : 0;
}
