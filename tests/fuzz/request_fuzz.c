/* A body, sent to both generating routes of the scripted model, is answered or gets a 4xx. All that
 * comes back is strict JSON. */
#include "lib/api/openai.h"
#include "tests/support/tiny.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct settings settings;
static struct service service;

static void require(bool ok, const struct error *err) {
    if (ok)
        return;
    fprintf(stderr, "%s\n", err->message);
    abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    struct error err;
    require(settings_init(&settings, ~0U, &err) &&
                settings_set(&settings, OPT_MODEL, tiny_model("scripted"), FROM_FLAG, &err) &&
                settings_set_int(&settings, OPT_MAX_SEQ_LEN, 96, FROM_FLAG, &err) &&
                settings_set_int(&settings, OPT_THREADS, 1, FROM_FLAG, &err) &&
                service_open(&service, &settings, SERVICE_CHAT | SERVICE_MANY, &err),
            &err);
    service.runner.limits.admitted = 4;
    require(service_start(&service, &err), &err);
    return 0;
}

static void require_json(cJSON *json) {
    struct error err;
    struct buf text = {0};
    json_print_and_free(json, &text);
    cJSON *parsed = json_parse(buf_str(&text), text.length, SIZE_MAX, &err);
    require(parsed, &err);
    cJSON_Delete(parsed);
    buf_release(&text);
}

static void answer(struct reply *reply) {
    struct error err;
    struct event event;
    enum reply_step step;
    while ((step = reply_next(reply, &event, -1, -1, &err)) == REPLY_EVENT)
        if (reply->request.stream)
            require_json(openai_chunk(reply, &event));
    require(step == REPLY_DONE, &err);
    require_json(reply->request.stream ? openai_chunk(reply, NULL) : openai_response(reply));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    for (int chat = 0; chat < 2; chat++) {
        struct error err;
        struct reply reply = {0};
        cJSON *body = openai_parse_body((const char *)data, size, &err);
        if (body && openai_read_request(&reply.request, chat, body, &service, &settings, &err) &&
            reply_prepare(&reply, &service, &err) && reply_start(&reply, &err)) {
            answer(&reply);
        } else {
            require(openai_status(&err) / 100 == 4, &err);
            require_json(openai_error(&err));
        }
        cJSON_Delete(body);
        reply_release(&reply);
    }
    return 0;
}
