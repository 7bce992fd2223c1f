#include "lib/bench/load.h"

#include <math.h>
#include <pthread.h>

#include "lib/base/host.h"
#include "lib/base/progress.h"
#include "lib/base/util.h"

enum {
    MOST_STREAMS = 8192,  /* beyond these, arrivals wait, and the samples show for how long */
    FILES_PER_STREAM = 3, /* a connection, and libcurl's pair for waking */
    SPARE_FILES = 64,
    STACK_BYTES = 512 << 10,
};
#define TICK_SECONDS 0.05

enum branch { PREFIXES, OWN_PARTS, ARRIVALS };

struct stream {
    struct driver *driver;
    struct client *client;
    pthread_t thread;
};

/* The caller's thread releases requests as they fall due; streams take them in order. */
struct driver {
    const struct load *load;
    struct random_prompt lengths;
    struct sample *samples;
    struct stream *streams;
    int stream_count, most_streams;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    int released, taken, finished;
    bool closing;
};

static int streams_allowed(void) {
    int streams = (host_allow_files() - SPARE_FILES) / FILES_PER_STREAM;
    return MAX(MIN(streams, MOST_STREAMS), 1);
}

bool load_check(const struct load_case *of, struct error *err) {
    if (of->concurrency > of->requests)
        return error_usage(err, "--requests %d cannot fill --concurrency %d; raise it",
                           of->requests, of->concurrency);
    return of->concurrency <= streams_allowed() ||
           error_fail(err, "--concurrency %d needs %d open files; raise the limit with ulimit -n",
                      of->concurrency, of->concurrency * FILES_PER_STREAM + SPARE_FILES);
}

static uint64_t seed_of(const struct load *load, enum branch branch, int index) {
    return prompt_seed(prompt_seed(load->seed, branch), (uint64_t)index);
}

static void *run_stream(void *context) {
    struct stream *stream = context;
    struct driver *driver = stream->driver;
    const struct load *load = driver->load;
    struct random_prompt prompt = driver->lengths;
    pthread_mutex_lock(&driver->lock);
    while (!driver->closing) {
        if (driver->taken == driver->released) {
            pthread_cond_wait(&driver->changed, &driver->lock);
            continue;
        }
        int index = driver->taken++;
        pthread_mutex_unlock(&driver->lock);
        prompt.prefix_seed = seed_of(load, PREFIXES, index % load->of.prefixes);
        prompt.own_seed = seed_of(load, OWN_PARTS, index);
        sample_take(&driver->samples[index], stream->client, load->target, &prompt,
                    load->of.output_len);
        pthread_mutex_lock(&driver->lock);
        driver->finished++;
    }
    pthread_mutex_unlock(&driver->lock);
    return NULL;
}

static bool add_stream(struct driver *driver, struct error *err) {
    const struct target *target = driver->load->target;
    struct stream *stream = &driver->streams[driver->stream_count];
    *stream = (struct stream){driver, .client = client_new(target->url, target->api_key, err)};
    if (!stream->client)
        return false;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int failure = pthread_create(&stream->thread, &attributes, run_stream, stream);
    pthread_attr_destroy(&attributes);
    if (failure) {
        client_free(stream->client);
        errno = failure;
        return error_errno(err, "cannot start stream %d", driver->stream_count + 1);
    }
    driver->stream_count++;
    return true;
}

/* Exponential gaps make a Poisson process. */
static void schedule_arrivals(struct driver *driver) {
    const struct load *load = driver->load;
    double due = clock_seconds();
    for (int i = 0; i < load->of.requests; i++) {
        driver->samples[i].due = due;
        due -= log1p(-prompt_uniform(seed_of(load, ARRIVALS, i))) / load->of.rate;
    }
}

/* Releases what is due, with a stream for each as far as the limit allows. The lock is held. */
static bool release_due(struct driver *driver, struct error *err) {
    double now = clock_seconds();
    while (driver->released < driver->load->of.requests &&
           driver->samples[driver->released].due <= now) {
        driver->released++;
        pthread_cond_signal(&driver->changed);
    }
    while (driver->stream_count < MIN(driver->most_streams, driver->released - driver->finished))
        if (!add_stream(driver, err))
            return false;
    return true;
}

static void sleep_until(double when) {
    struct timespec until = {(time_t)when, (long)((when - floor(when)) * 1e9)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static bool drive(struct driver *driver, struct progress *meter, struct error *err) {
    int requests = driver->load->of.requests;
    for (;;) {
        pthread_mutex_lock(&driver->lock);
        bool ok = release_due(driver, err);
        int finished = driver->finished, next = driver->released;
        driver->closing = !ok || finished == requests;
        pthread_mutex_unlock(&driver->lock);
        if (driver->closing)
            return ok;
        progress_update(meter, (uint64_t)finished);
        driver->load->tick();
        sleep_until(fmin(clock_seconds() + TICK_SECONDS,
                         next < requests ? driver->samples[next].due : INFINITY));
    }
}

static bool run_driver(struct driver *driver, struct error *err) {
    const struct load *load = driver->load;
    struct progress meter;
    progress_start(&meter, load->verb, "the server", 0, (uint64_t)load->of.requests);
    meter.unit = "requests";
    if (!load->of.concurrency)
        schedule_arrivals(driver);
    bool ok = drive(driver, &meter, err);
    progress_clear(&meter);
    pthread_cond_broadcast(&driver->changed);
    for (int i = 0; i < driver->stream_count; i++) {
        pthread_join(driver->streams[i].thread, NULL);
        client_free(driver->streams[i].client);
    }
    return ok;
}

struct sample *load_run(const struct load *load, struct error *err) {
    const struct load_case *of = &load->of;
    int most_streams = of->concurrency ? of->concurrency : streams_allowed();
    struct driver driver = {
        .load = load,
        .samples = calloc(of->requests, sizeof *driver.samples),
        .streams = calloc(most_streams, sizeof *driver.streams),
        .most_streams = most_streams,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    bool ok = ((driver.samples && driver.streams) || error_memory(err)) &&
              prompt_size(load->target, of->prefix_len, of->input_len, &driver.lengths, err) &&
              run_driver(&driver, err);
    free(driver.streams);
    if (ok)
        return driver.samples;
    load_free(driver.samples, of->requests);
    return NULL;
}

void load_free(struct sample *samples, int count) {
    for (int i = 0; samples && i < count; i++)
        sample_release(&samples[i]);
    free(samples);
}
