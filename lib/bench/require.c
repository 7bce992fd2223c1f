#include "lib/bench/require.h"

#include <math.h>
#include <stdio.h>

#include "lib/base/log.h"
#include "lib/base/util.h"
#include "lib/settings/value.h"

struct condition {
    char key[64];
    bool below, equal, above; /* where the figure may lie */
    double limit;
};

static bool parse(const char *text, struct condition *condition) {
    char sign[3], *end;
    int length = 0;
    *condition = (struct condition){0};
    if (sscanf(text, " %63[^<>= ] %2[<>=]%n", condition->key, sign, &length) != 2 ||
        (sign[1] && sign[1] != '='))
        return false;
    condition->below = *sign == '<';
    condition->above = *sign == '>';
    condition->equal = strchr(sign, '=');
    condition->limit = value_number(text + length, &end);
    return end > text + length && !end[strspn(end, " ")] && isfinite(condition->limit);
}

static bool is_figure(const cJSON *member) {
    return cJSON_IsNumber(member) || cJSON_IsNull(member);
}

static bool refuse_key(const char *key, const cJSON *result, struct error *err) {
    struct buf known = {0};
    const cJSON *member;
    cJSON_ArrayForEach(member, result) {
        if (is_figure(member))
            buf_printf(&known, " %s", member->string);
    }
    error_usage(err, "--require: unknown key '%s'; use one of%s", key, buf_str(&known));
    buf_release(&known);
    return false;
}

bool require_check(const struct setting *conditions, const cJSON *result, struct error *err) {
    for (size_t i = 0; i < conditions->count; i++) {
        struct condition condition;
        if (!parse(conditions->texts[i], &condition))
            return error_usage(err,
                               "--require: '%s' is no condition; write 'KEY>=NUMBER', in quotes, "
                               "with one of >= <= > < ==",
                               conditions->texts[i]);
        if (!is_figure(cJSON_GetObjectItemCaseSensitive(result, condition.key)))
            return refuse_key(condition.key, result, err);
    }
    return true;
}

static bool is_met(const struct condition *c, double value) {
    return (c->below && value < c->limit) || (c->equal && value == c->limit) ||
           (c->above && value > c->limit);
}

int require_judge(const struct setting *conditions, const cJSON *result, const char *label) {
    int missed = 0;
    for (size_t i = 0; i < conditions->count; i++) {
        const char *text = conditions->texts[i];
        struct condition condition;
        parse(text, &condition);
        double value = result_number(result, condition.key);
        if (is_met(&condition, value))
            continue;
        missed++;
        if (isnan(value))
            log_error("%s: missed '%s': it was not measured", label, text);
        else
            log_error("%s: missed '%s': it is %.10g", label, text, value);
    }
    return missed;
}
