/* How well a model predicts a corpus, and how far its predictions lie from another model's. */
#pragma once

#include "lib/engine/runner.h"
#include "lib/text/corpus.h"

/* Over the `tokens` that were predicted: all but each window's first. Divergences are
 * KL(reference || model) in nats. With no reference, the last four are 0. */
struct divergence {
    size_t tokens;
    double perplexity;
    double reference_perplexity, kl_mean, kl_p99;
    double top1_agreement; /* from 0 to 1 */
};

/* Both runners are started, and each window fits their contexts. `reference` may be NULL. It holds
 * one step's logits at a time, and shows progress. */
bool divergence_measure(struct runner *model, struct runner *reference, const struct corpus *corpus,
                        struct divergence *result, struct error *err);
