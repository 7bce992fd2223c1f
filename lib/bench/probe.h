/* Learns from a few one-token requests how to give a server prompts of a chosen length. */
#pragma once

#include "lib/bench/sample.h"

/* Sets what a word costs, if the target takes words. If `may_fall_back`, words replace ids that the
 * server refuses. Fails if the server is out of reach or refuses the requests as wrong. Its other
 * faults are left for the timed requests to count. */
bool probe_target(struct target *target, struct client *client, bool may_fall_back, uint64_t seed,
                  struct error *err);
