/* The forward pass, with its activations and KV cache. It allocates nothing per step. */
#pragma once

#include "lib/model/model.h"

struct forward_limits {
    int rows, outputs; /* in one step */
    int max_seq_len;
    int pages;
    enum format kv_format;
};

/* The rows of a step, and the ascending indexes of those whose logits are wanted. */
struct step {
    struct batch batch;
    const int *outputs;
    int output_count;
};

struct forward;

/* The model must be loaded into `backend`. Both outlive the result. */
struct forward *forward_new(const struct model *model, struct backend *backend,
                            const struct forward_limits *limits, struct error *err);
void forward_free(struct forward *forward);

/* Tokens must be within the vocabulary. Earlier positions must be in the cache or in this step. */
void forward_run(struct forward *forward, const struct step *step);
/* The logits [vocab] of the step's `output`th output, the caller's to change until the next run. */
float *forward_logits(struct forward *forward, int output);

/* What forward_new would reserve for the activations, and for one page of the cache. */
uint64_t forward_activation_bytes(const struct description *d, int rows, int outputs);
uint64_t forward_page_bytes(const struct description *d, enum format kv_format);
