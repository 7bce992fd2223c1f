/* Sends a server a case's requests, each stream on a thread and a connection of its own. */
#pragma once

#include "lib/bench/sample.h"

struct load_case {
    int concurrency; /* 0: an open loop at `rate` */
    double rate;     /* requests a second */
    int requests;
    int input_len, output_len, prefix_len, prefixes;
};

struct load {
    const struct target *target;
    struct load_case of;
    uint64_t seed;      /* of prompts and arrivals */
    const char *verb;   /* for the progress meter */
    void (*tick)(void); /* called now and then, on the caller's thread */
};

/* Refuses a closed loop that has too few requests, or needs too many open files. */
bool load_check(const struct load_case *of, struct error *err);

/* Gives a sample per request, failed ones too. NULL if the load itself could not be made. */
struct sample *load_run(const struct load *load, struct error *err);
void load_free(struct sample *samples, int count);
