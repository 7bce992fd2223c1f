/* The two routes that generate text, whole or as server-sent events. */
#include <sys/random.h>

#include "lib/base/util.h"
#include "lib/serve/exchange.h"

enum {
    BLOCK_BYTES = 16 << 10,
    KEEP_ALIVE_SECONDS = 15, /* a comment this often keeps proxies from closing a quiet stream */
};

static void add_data(struct buf *out, cJSON *json) {
    buf_add_str(out, "data: ");
    json_print_and_free(json, out);
    buf_add_str(out, "\n\n");
}

/* A stream that fails ends with its error and without [DONE], so no client takes it for whole. */
static void add_step(struct exchange *x, enum reply_step step, const struct event *event,
                     const struct error *err) {
    if (step == REPLY_EVENT)
        add_data(&x->unsent, openai_chunk(&x->reply, event));
    if (step == REPLY_FAILED)
        add_data(&x->unsent, openai_error(err));
    if (step == REPLY_DONE && x->reply.request.final_usage)
        add_data(&x->unsent, openai_chunk(&x->reply, NULL));
    if (step == REPLY_DONE)
        buf_add_str(&x->unsent, "data: [DONE]\n\n");
    x->stream_ended = step == REPLY_FAILED || step == REPLY_DONE;
}

/* Waits for one event, and adds all others that are there already. */
static void refill(struct exchange *x) {
    watch_expect(x->watch, AWAIT_NOTHING, 0);
    enum reply_step step = REPLY_EVENT;
    while (step == REPLY_EVENT && x->unsent.length < BLOCK_BYTES && !x->unsent.failed) {
        struct event event;
        struct error err;
        step = reply_next(&x->reply, &event, x->watch->fd,
                          x->unsent.length ? 0 : KEEP_ALIVE_SECONDS, &err);
        add_step(x, step, &event, &err);
    }
    if (!x->unsent.length)
        buf_add_str(&x->unsent, ": keep-alive\n\n");
    watch_expect(x->watch, AWAIT_READER, exchange_time_for(x, x->unsent.length));
}

static ssize_t read_stream(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    struct exchange *x = context;
    if (x->sent == x->unsent.length) {
        if (x->stream_ended)
            return MHD_CONTENT_READER_END_OF_STREAM;
        buf_set_length(&x->unsent, x->sent = 0);
        refill(x);
    }
    if (x->unsent.failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t length = MIN(room, x->unsent.length - x->sent);
    memcpy(out, x->unsent.data + x->sent, length);
    x->sent += length;
    return (ssize_t)length;
}

static bool respond_with_stream(struct exchange *x, struct error *err) {
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_stream, x, NULL);
    if (response)
        MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    watch_expect(x->watch, AWAIT_READER, exchange_time_for(x, 0));
    return exchange_respond(x, MHD_HTTP_OK, "text/event-stream", response, err);
}

/* Logs and proxies tell responses apart by their ids, so here those are drawn. */
static bool prepare(struct exchange *x, cJSON *body, struct error *err) {
    struct request *request = &x->reply.request;
    const struct server *server = x->server;
    if (getrandom(&request->id, sizeof request->id, 0) != sizeof request->id)
        return error_errno(err, "cannot draw an id");
    request->arrived = x->began;
    return openai_read_request(request, str_equal(x->path, OPENAI_CHAT_ROUTE), body,
                               server->service, server->settings, err) &&
           reply_prepare(&x->reply, server->service, err);
}

/* All that can be refused is refused before a stream begins. */
bool handle_generate(struct exchange *x, struct error *err) {
    if (!exchange_read_json(x, prepare, err) || !reply_start(&x->reply, err))
        return false;
    if (x->reply.request.stream)
        return respond_with_stream(x, err);
    if (!reply_finish(&x->reply, x->watch->fd, err))
        return false;
    cJSON *response = openai_response(&x->reply);
    reply_release(&x->reply);
    return exchange_send_json(x, MHD_HTTP_OK, response, err);
}
