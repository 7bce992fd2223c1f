#include "lib/batch/responder.h"

#include "lib/api/openai.h"
#include "lib/base/host.h"
#include "lib/base/util.h"

enum { REMOTE_CONCURRENCY = 64, FILES_PER_REQUEST = 4, OTHER_FILES = 64 };

/* Twice the batch is under way, so that a place in it never waits for a line to be tokenized. */
bool responder_open(struct responder *r, struct settings *settings, bool for_chats,
                    struct error *err) {
    r->settings = settings;
    r->is_remote = remote_is_wanted(settings);
    r->only_checks = settings_on(settings, OPT_DRY_RUN);
    unsigned uses = SERVICE_MANY | (for_chats ? SERVICE_CHAT : 0);
    if (r->is_remote ? !remote_configure(&r->remote, settings, err)
                     : !service_open(&r->service, settings, uses, err) ||
                           !service_check_defaults(&r->service, settings, err))
        return false;
    int usual =
        r->is_remote ? REMOTE_CONCURRENCY : 2 * r->service.runner.limits.scheduler.sequences;
    if (!settings_set_int(settings, OPT_IN_FLIGHT, usual, FROM_DEFAULT, err))
        return false;
    int allowed = MAX((host_allow_files() - OTHER_FILES) / FILES_PER_REQUEST, 1);
    r->concurrency = (int)MIN(settings_int(settings, OPT_IN_FLIGHT), allowed);
    return true;
}

bool responder_check_chats(const struct responder *r, struct error *err) {
    return r->is_remote || r->service.chat ||
           error_usage(err, "'%s' has no chat template; use --raw, or --chat-template FILE",
                       r->service.name);
}

static bool changes_answers(enum option_id id) {
    return option_table[id].group == GROUP_ROPE || id == OPT_KV_CACHE_DTYPE ||
           id == OPT_CHAT_TEMPLATE || id == OPT_MODEL_CONFIG;
}

bool responder_start(struct responder *r, XXH128_hash_t *fingerprint, struct error *err) {
    struct buf text = {0};
    bool ok =
        r->is_remote ? remote_model_name(&r->remote, &text, err) : service_start(&r->service, err);
    if (!r->is_remote)
        buf_add_str(&text, r->service.name);
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        if (changes_answers(id) && r->settings->of[id].origin == FROM_FLAG)
            buf_printf(&text, "\n%s=%s", option_table[id].name, r->settings->of[id].texts[0]);
    *fingerprint = XXH3_128bits(buf_str(&text), text.length);
    ok = ok && buf_check(&text, err);
    buf_release(&text);
    return ok;
}

void responder_release(struct responder *r) {
    runner_report(&r->service.runner);
    service_release(&r->service);
}

static bool run_reply(const struct responder *r, struct reply *reply, struct task *task, int stop,
                      struct error *err) {
    cJSON *body = openai_parse_body(task->body.data, task->body.length, err);
    bool ok = body &&
              openai_read_request(&reply->request, task->chat, body, &r->service, r->settings, err);
    cJSON_Delete(body);
    return ok && reply_prepare(reply, &r->service, err) &&
           (r->only_checks || (reply_start(reply, err) && reply_finish(reply, stop, err)));
}

static bool answer_locally(const struct responder *r, struct task *task, int stop,
                           struct error *err) {
    struct reply reply = {0};
    bool ok = run_reply(r, &reply, task, stop, err);
    task->status = ok ? 200 : openai_status(err);
    if (ok)
        task->answer = r->only_checks ? cJSON_CreateObject() : openai_response(&reply);
    reply_release(&reply);
    if (!ok && (err->cause == CAUSE_GONE || task->status >= 500))
        return false;
    if (!ok)
        task->answer = openai_error(err);
    return task->answer || error_memory(err);
}

static bool has_timed_out(const cJSON *response) {
    const cJSON *choices = json_get(response, "choices"), *choice;
    cJSON_ArrayForEach(choice, choices) {
        const char *reason = cJSON_GetStringValue(json_get(choice, "finish_reason"));
        if (reason && str_equal(reason, finish_reason(FINISH_TIMEOUT)))
            return true;
    }
    return false;
}

/* A server that is stopped in a hurry ends its requests as timed out. Those are not finished. */
static bool answer_remotely(struct responder *r, struct client **client, struct task *task,
                            int stop, struct error *err) {
    if (!*client && !(*client = client_new(r->remote.url, r->remote.api_key, err)))
        return false;
    cJSON *body = cJSON_CreateRaw(task->body.data);
    if (!body)
        return error_memory(err);
    const struct client_call call = {openai_route(task->chat), body, .watched = stop};
    struct client_reply reply;
    bool ok = remote_send(&r->remote, *client, &call, &reply, err);
    cJSON_Delete(body);
    task->status = reply.status;
    task->answer = reply.json;
    if (ok && !task->has_timeout && has_timed_out(reply.json))
        return error_fail(err, "the server cut the answer short, as it does when it is stopped");
    bool is_refusal = reply.status == 400 || reply.status == 404 || reply.status == 413;
    return ok || (is_refusal && cJSON_IsObject(json_get(reply.json, "error")));
}

bool responder_answer(struct responder *r, struct client **client, struct task *task, int stop,
                      struct error *err) {
    if (r->is_remote && r->only_checks)
        return true;
    bool ok = r->is_remote ? answer_remotely(r, client, task, stop, err)
                           : answer_locally(r, task, stop, err);
    return ok || error_prefix(err, "line %zu", task->line);
}
