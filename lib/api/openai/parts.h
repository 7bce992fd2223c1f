/* What the files of this folder share. */
#pragma once

#include "lib/api/openai.h"

/* Each of these is false. The message begins with the field's name. */
#define refuse_field(err, field, ...) (error_fail(err, __VA_ARGS__), blame_field(err, field))
#define blame_field(err, field) error_false(name_field(err, field))
/* `param` names a member of the body, so this replaces the blame on any member within it. */
struct error *name_field(struct error *err, const char *field);

/* Refuses each member that would otherwise be ignored. */
bool fields_check(const cJSON *body, bool chat, struct error *err);
/* Checks the messages, and rewrites them in the forms that chat templates expect. */
bool messages_normalize(cJSON *messages, struct error *err);
/* The `logprobs` of the event's tokens. A choice's events must come here in order. */
cJSON *logprobs_json(struct reply *reply, const struct event *event);
