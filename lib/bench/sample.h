/* One timed request. */
#pragma once

#include "lib/api/client.h"
#include "lib/bench/prompt.h"

/* Zero it before use. Times are those of clock_seconds. */
struct sample {
    double due; /* when it should have been sent; 0: whenever a stream is free */
    double sent, ended;
    double *arrivals; /* of each chunk that holds tokens; at least one, unless the request failed */
    size_t arrival_count, arrival_capacity;
    int input_tokens, output_tokens; /* as the server counts them */
    int cached_tokens;               /* -1: the server did not say */
    int status;                      /* as in client_reply */
    bool failed;
    char *failure; /* why; NULL only if memory ran out */
};

/* Sends the request and fills in the sample, whatever happens. */
void sample_take(struct sample *sample, struct client *client, const struct target *target,
                 const struct random_prompt *prompt, int output_tokens);
void sample_release(struct sample *sample);

static inline const char *sample_failure(const struct sample *sample) {
    return sample->failure ? sample->failure : "out of memory";
}
