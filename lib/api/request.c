#include "lib/api/request.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "lib/base/utf8.h"

bool request_add_message(struct request *request, const char *role, const char *content,
                         size_t length, struct error *err) {
    if (!utf8_check(role, strlen(role), err) || !utf8_check(content, length, err))
        return error_prefix(err, "the %s message", role);
    cJSON *message = cJSON_CreateObject();
    json_put(&message, "role", cJSON_CreateString(role));
    json_put(&message, "content", json_new_text(content, length));
    if (!request->messages)
        request->messages = cJSON_CreateArray();
    json_push(&request->messages, message);
    return request->messages || error_memory(err);
}

static bool user_chose(struct settings *settings, enum option_id id, double neutral) {
    double value = settings_number(settings, id);
    return settings->of[id].origin > FROM_CHECKPOINT && value > 0 && value != neutral;
}

/* As in transformers, a model that states no temperature is greedy. But a user who asks for a
 * filter is asking to sample: it would do nothing otherwise. */
static bool default_temperature(struct settings *settings, struct error *err) {
    bool filtered = user_chose(settings, OPT_TOP_K, 0) || user_chose(settings, OPT_TOP_P, 1) ||
                    user_chose(settings, OPT_MIN_P, 0);
    return settings_set_int(settings, OPT_TEMPERATURE, filtered, FROM_DEFAULT, err);
}

static bool read_sampling(struct sampling *sampling, struct settings *settings, struct error *err) {
    if (!default_temperature(settings, err))
        return false;
    *sampling = (struct sampling){
        .temperature = (float)settings_number(settings, OPT_TEMPERATURE),
        .top_p = (float)settings_number(settings, OPT_TOP_P),
        .min_p = (float)settings_number(settings, OPT_MIN_P),
        .top_k = (int)settings_int(settings, OPT_TOP_K),
        .repetition_penalty = (float)settings_number(settings, OPT_REPETITION_PENALTY),
        .presence_penalty = (float)settings_number(settings, OPT_PRESENCE_PENALTY),
        .frequency_penalty = (float)settings_number(settings, OPT_FREQUENCY_PENALTY),
        .seed = (uint64_t)settings_int(settings, OPT_SEED),
    };
    if (settings_given(settings, OPT_SEED))
        return true;
    uint32_t drawn; /* short enough to retype, and to survive any JSON parser */
    if (getrandom(&drawn, sizeof drawn, 0) != sizeof drawn)
        return error_errno(err, "cannot draw a seed");
    sampling->seed = drawn;
    return true;
}

/* --disable-thinking is a variable too. Where both options set it, the higher origin wins. */
static bool read_template_vars(struct request *request, struct settings *settings,
                               struct error *err) {
    const char *text = settings_text(settings, OPT_TEMPLATE_KWARGS), *key = "enable_thinking";
    enum origin vars_origin = settings->of[OPT_TEMPLATE_KWARGS].origin;
    enum origin switch_origin = settings->of[OPT_DISABLE_THINKING].origin;
    request->template_vars =
        text ? json_parse(text, strlen(text), SIZE_MAX, err) : cJSON_CreateObject();
    const cJSON *stated = json_get(request->template_vars, key);
    if (settings_on(settings, OPT_DISABLE_THINKING) && (!stated || switch_origin >= vars_origin)) {
        if (switch_origin == vars_origin && stated && !cJSON_IsFalse(stated))
            return error_usage(err,
                               "--disable-thinking and --default-chat-template-kwargs disagree");
        if (!json_replace(request->template_vars, key, cJSON_CreateFalse()))
            return error_memory(err);
    }
    return request->template_vars || error_memory(err);
}

static bool read_clock(time_t *now, struct error *err) {
    const char *fixed = getenv("SOURCE_DATE_EPOCH");
    if (!fixed || !*fixed) {
        *now = time(NULL);
        return true;
    }
    char *end;
    *now = strtoll(fixed, &end, 10);
    if (*end || *now < 0 || *now > 253402300799) /* the end of the year 9999 */
        return error_usage(err, "SOURCE_DATE_EPOCH is '%s', not a count of seconds", fixed);
    return true;
}

bool request_apply_settings(struct request *request, struct settings *settings, struct error *err) {
    const struct setting *stops = settings_list(settings, OPT_STOP);
    request->stops = (const char *const *)stops->texts;
    request->stop_count = stops->count;
    request->max_tokens = (int)settings_int(settings, OPT_MAX_TOKENS);
    return read_sampling(&request->sampling, settings, err) && read_clock(&request->created, err) &&
           (!request->messages || read_template_vars(request, settings, err));
}

void request_release(struct request *request) {
    cJSON_Delete(request->messages);
    cJSON_Delete(request->template_vars);
    buf_release(&request->text);
    *request = (struct request){0};
}
