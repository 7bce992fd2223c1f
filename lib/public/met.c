#include "lib/public/met.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/api/service.h"
#include "lib/base/version.h"

enum { GROUPS = GROUP_MODEL | GROUP_SAMPLING | GROUP_CHAT | GROUP_ENGINE | GROUP_ROPE };

struct met_options {
    struct settings settings;
};

struct met_model {
    struct settings settings;
    struct service service;
    pthread_mutex_t turn;
    atomic_uint cancellations;
};

static met_status report(bool ok, const struct error *err, met_error *error) {
    met_status status = ok ? MET_OK : (met_status)err->kind;
    if (error) {
        error->status = status;
        snprintf(error->message, sizeof error->message, "%s", ok ? "" : err->message);
    }
    return status;
}

const char *met_version(void) {
    return MET_VERSION;
}

met_options *met_options_new(void) {
    struct error err;
    met_options *options = malloc(sizeof *options);
    if (options && !settings_init(&options->settings, GROUPS, &err)) {
        met_options_free(options);
        return NULL;
    }
    return options;
}

met_status met_options_set(met_options *options, const char *name, const char *value,
                           met_error *error) {
    struct error err;
    enum option_id id = option_find(name, GROUPS);
    bool ok = id == OPTION_COUNT || id == OPT_MODEL
                  ? error_usage(&err, "unknown option '%s'; see libmet(3)", name)
                  : settings_set(&options->settings, id, value, FROM_FLAG, &err) ||
                        error_prefix(&err, "%s", name);
    return report(ok, &err, error);
}

void met_options_free(met_options *options) {
    if (options)
        settings_release(&options->settings);
    free(options);
}

static bool load(met_model *model, const char *name, const met_options *options,
                 struct error *err) {
    struct settings *settings = &model->settings;
    return (options ? settings_copy(settings, &options->settings, err)
                    : settings_init(settings, GROUPS, err)) &&
           settings_set(settings, OPT_MODEL, name, FROM_FLAG, err) &&
           settings_read_environment(settings, err) &&
           service_open(&model->service, settings, true, err) &&
           service_start(&model->service, err);
}

met_model *met_load(const char *name, const met_options *options, met_error *error) {
    struct error err;
    met_model *model = calloc(1, sizeof *model);
    if (model)
        pthread_mutex_init(&model->turn, NULL);
    if (report(model ? load(model, name, options, &err) : error_memory(&err), &err, error) ==
        MET_OK)
        return model;
    met_free(model);
    return NULL;
}

void met_free(met_model *model) {
    if (!model)
        return;
    runner_report(&model->service.runner);
    service_release(&model->service);
    settings_release(&model->settings);
    pthread_mutex_destroy(&model->turn);
    free(model);
}

void met_cancel(met_model *model) {
    model->cancellations++;
}

struct call {
    met_model *model;
    unsigned cancellations; /* when the call began */
    met_on_text *on_text;
    void *user;
    met_result *result;
};

static bool pass_on(const struct call *call, met_channel channel, const struct buf *text) {
    return !text->length || !call->on_text ||
           !call->on_text(channel, text->data, text->length, call->user);
}

static bool listen(const struct output_text *fresh, void *context) {
    const struct call *call = context;
    return pass_on(call, MET_REASONING, &fresh->reasoning) &&
           pass_on(call, MET_ANSWER, &fresh->answer) &&
           call->model->cancellations == call->cancellations;
}

/* The model's settings under the call's own, which alone must all take effect. */
static bool merge_settings(struct settings *merged, const met_model *model,
                           const met_options *options, struct error *err) {
    if (!settings_copy(merged, &model->settings, err))
        return false;
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct setting *own = options ? &options->settings.of[id] : NULL;
        merged->of[id].used = !own || own->origin == FROM_DEFAULT;
        for (size_t i = 0; own && own->origin != FROM_DEFAULT && i < own->count; i++)
            if (!settings_set(merged, id, own->texts[i], FROM_REQUEST, err))
                return false;
    }
    return true;
}

static bool answer(struct call *call, const struct request *request, struct error *err) {
    struct service *service = &call->model->service;
    struct prompt prompt = {0};
    struct completion completion = {0};
    bool ok = service_prepare(service, request, &prompt, err);
    pthread_mutex_lock(&call->model->turn);
    ok = ok && service_complete(service, request, &prompt, listen, call, &completion, err);
    pthread_mutex_unlock(&call->model->turn);
    if (ok && call->result)
        *call->result = (met_result){
            .finish = completion.finish == FINISH_STOP ? MET_FINISH_STOP
                      : completion.finish              ? MET_FINISH_LENGTH
                                                       : MET_FINISH_CANCELLED,
            .prompt_tokens = prompt.tokens.count,
            .completion_tokens = completion.tokens.count,
            .seed = (int64_t)request->sampling.seed,
        };
    completion_release(&completion);
    prompt_release(&prompt);
    return ok;
}

static bool generate(struct call call, struct request *request, const met_options *options,
                     struct error *err) {
    struct settings settings;
    bool ok = merge_settings(&settings, call.model, options, err) &&
              request_apply_settings(request, &settings, err) &&
              settings_check_used(&settings, "on this call", err) && answer(&call, request, err);
    settings_release(&settings);
    return ok;
}

met_status met_generate(met_model *model, const met_message *messages, size_t count,
                        const met_options *options, met_on_text *on_text, void *user,
                        met_result *result, met_error *error) {
    const struct call call = {model, model->cancellations, on_text, user, result};
    struct error err;
    struct request request = {0};
    bool ok = count || error_usage(&err, "there are no messages");
    for (const met_message *m = messages; ok && m < messages + count; m++)
        ok = request_add_message(&request, m->role, m->content, strlen(m->content), &err);
    ok = ok && generate(call, &request, options, &err);
    request_release(&request);
    return report(ok, &err, error);
}

met_status met_generate_raw(met_model *model, const char *text, const met_options *options,
                            met_on_text *on_text, void *user, met_result *result,
                            met_error *error) {
    const struct call call = {model, model->cancellations, on_text, user, result};
    struct error err;
    struct request request = {0};
    buf_add_str(&request.text, text);
    bool ok = buf_check(&request.text, &err) && generate(call, &request, options, &err);
    request_release(&request);
    return report(ok, &err, error);
}
