#include "lib/bench/sample.h"

#include <limits.h>

#include "lib/base/util.h"

/* A server may split or pad its chunks, but may not stream without end. */
enum { CHUNKS_PER_TOKEN = 4, SPARE_CHUNKS = 64 };

struct listener {
    struct sample *sample;
    size_t most_chunks;
    double finished; /* when the finish_reason came, or 0 */
};

static bool has_words(const cJSON *node) {
    return cJSON_IsString(node) && *node->valuestring;
}

/* A token may have no text, so an empty chunk counts too, unless it serves to open or close. */
static bool holds_token(const cJSON *choice) {
    const cJSON *delta = json_get(choice, "delta");
    return has_words(json_get(choice, "text")) || has_words(json_get(delta, "content")) ||
           has_words(json_get(delta, "reasoning")) ||
           has_words(json_get(delta, "reasoning_content")) ||
           cJSON_GetArraySize(json_get(delta, "tool_calls")) ||
           (choice && !has_words(json_get(choice, "finish_reason")) && !json_get(delta, "role"));
}

static bool add_arrival(struct listener *listener, double when, struct error *err) {
    struct sample *sample = listener->sample;
    if (sample->arrival_count == listener->most_chunks)
        return error_fail(err, "the server sent far more tokens than max_tokens allows");
    if (!array_reserve(sample->arrivals, sample->arrival_capacity, sample->arrival_count + 1))
        return error_memory(err);
    sample->arrivals[sample->arrival_count++] = when;
    return true;
}

static bool read_finish(struct listener *listener, const cJSON *reason, double when,
                        struct error *err) {
    static const char *const cut_short[] = {"timeout", "abort", "error", "cancelled"};
    if (!has_words(reason))
        return true;
    listener->finished = when;
    for (size_t i = 0; i < COUNT_OF(cut_short); i++)
        if (str_equal(reason->valuestring, cut_short[i]))
            return error_fail(err, "the stream ended with finish_reason '%s'", cut_short[i]);
    return true;
}

static bool read_usage(struct sample *sample, const cJSON *usage, struct error *err) {
    return (json_read_int(usage, "prompt_tokens", 0, INT_MAX, &sample->input_tokens, err) &&
            json_read_int(usage, "completion_tokens", 0, INT_MAX, &sample->output_tokens, err) &&
            json_read_int(json_get(usage, "prompt_tokens_details"), "cached_tokens", 0, INT_MAX,
                          &sample->cached_tokens, err)) ||
           error_prefix(err, "the stream's usage");
}

static bool on_chunk(const cJSON *chunk, void *context, struct error *err) {
    struct listener *listener = context;
    double now = clock_seconds();
    const cJSON *choice = cJSON_GetArrayItem(json_get(chunk, "choices"), 0);
    return (listener->finished || !holds_token(choice) || add_arrival(listener, now, err)) &&
           read_finish(listener, json_get(choice, "finish_reason"), now, err) &&
           read_usage(listener->sample, json_get(chunk, "usage"), err);
}

static bool check_whole(struct listener *listener, struct error *err) {
    const struct sample *sample = listener->sample;
    if (sample->input_tokens < 0 || sample->output_tokens < 0)
        return error_fail(err, "the stream had no usage; the server must honour "
                               "stream_options.include_usage");
    if (!sample->output_tokens || !(sample->arrival_count || listener->finished))
        return error_fail(err, "the stream held no token");
    /* Some servers send no chunk for tokens without text. The end bounds when those came. */
    return sample->arrival_count || add_arrival(listener, listener->finished, err);
}

void sample_take(struct sample *sample, struct client *client, const struct target *target,
                 const struct random_prompt *prompt, int output_tokens) {
    struct listener listener = {sample, .most_chunks = (size_t)output_tokens * CHUNKS_PER_TOKEN +
                                                       SPARE_CHUNKS};
    cJSON *body = prompt_request(target, prompt, output_tokens);
    const struct client_call call = {
        .route = target->chat ? "/v1/chat/completions" : "/v1/completions",
        .body = body,
        .listener = on_chunk,
        .context = &listener,
        .watched = -1,
        .timeout = target->timeout,
    };
    struct client_reply reply = {0};
    struct error err;
    sample->input_tokens = sample->output_tokens = sample->cached_tokens = -1;
    sample->sent = clock_seconds();
    sample->failed = !((body || error_memory(&err)) && client_send(client, &call, &reply, &err) &&
                       check_whole(&listener, &err));
    sample->ended = clock_seconds();
    sample->status = reply.status;
    sample->failure = sample->failed ? strdup(err.message) : NULL;
    cJSON_Delete(reply.json);
    cJSON_Delete(body);
}

void sample_release(struct sample *sample) {
    free(sample->arrivals);
    free(sample->failure);
}
