/* Clients write a message in several ways; chat templates expect one. */
#include <stdio.h>

#include "lib/api/openai/parts.h"
#include "lib/base/util.h"

static bool normalize_role(cJSON *message, struct error *err) {
    static const char *const roles[] = {"system", "user", "assistant", "tool", "function"};
    const char *role = cJSON_GetStringValue(json_get(message, "role"));
    if (role && str_equal(role, "developer"))
        return json_replace(message, "role", cJSON_CreateString("system")) || error_memory(err);
    for (size_t i = 0; role && i < COUNT_OF(roles); i++)
        if (str_equal(role, roles[i]))
            return true;
    return error_fail(err, "'role' must be system, developer, user, assistant or tool");
}

static bool join_parts(const cJSON *parts, struct buf *text, struct error *err) {
    const cJSON *part;
    cJSON_ArrayForEach(part, parts) {
        const char *type = cJSON_GetStringValue(json_get(part, "type"));
        const char *piece = cJSON_GetStringValue(json_get(part, "text"));
        if (type && !str_equal(type, "text"))
            return error_fail(err, "'content' has a part of type '%.50s', but met reads only text",
                              type);
        if (!type || !piece)
            return error_fail(err, "each part of 'content' needs a 'type' and a 'text'");
        buf_printf(text, "%s%s", part == parts->child ? "" : "\n", piece);
    }
    return buf_check(text, err);
}

/* Only the model's own turns may lack content: they can consist of tool calls. */
static bool normalize_content(cJSON *message, struct error *err) {
    const cJSON *content = json_get(message, "content");
    bool own_turn = str_equal(json_get(message, "role")->valuestring, "assistant");
    if (cJSON_IsString(content))
        return true;
    if (!cJSON_IsArray(content) && (content || !own_turn))
        return error_fail(err, "'content' must be a string or an array of parts");
    struct buf text = {0};
    bool ok =
        join_parts(content, &text, err) &&
        (json_replace(message, "content", cJSON_CreateString(buf_str(&text))) || error_memory(err));
    buf_release(&text);
    return ok;
}

static bool normalize(cJSON *message, struct error *err) {
    if (!cJSON_IsObject(message))
        return error_fail(err, "a message must be an object");
    const cJSON *calls = json_get(message, "tool_calls");
    if (cJSON_IsArray(calls) && !calls->child)
        cJSON_DeleteItemFromObjectCaseSensitive(message, "tool_calls");
    return normalize_role(message, err) && normalize_content(message, err);
}

bool messages_normalize(cJSON *messages, struct error *err) {
    if (!cJSON_IsArray(messages) || !messages->child)
        return refuse_field(err, "messages", "this must be an array with at least one message");
    int index = 0;
    for (cJSON *message = messages->child; message; message = message->next, index++)
        if (!normalize(message, err))
            return error_blame(error_add_context(err, "'messages[%d]'", index), CAUSE_INVALID,
                               "messages");
    return true;
}
