/* The value of every option, and where it came from. Settings are passed, never global.
 *
 * Reading a value marks it as used. Once start-up has read all that it needs, settings_check_used
 * refuses any flag that reached nothing. */
#pragma once

#include <stdint.h>

#include "lib/base/json.h"
#include "lib/settings/options.h"

/* In rising precedence. */
enum origin {
    FROM_DEFAULT,
    FROM_CHECKPOINT,
    FROM_MODEL_TOML,
    FROM_ENVIRONMENT,
    FROM_FLAG,
    FROM_REQUEST
};

struct setting {
    enum origin origin;
    bool used;
    char **texts; /* as given: one, or one per element of a list; none if there is no value */
    size_t count;
};

struct settings {
    unsigned groups; /* the options that this program takes */
    struct setting of[OPTION_COUNT];
};

/* Starts from the table's defaults. Release the settings even if this fails. */
bool settings_init(struct settings *settings, unsigned groups, struct error *err);
bool settings_copy(struct settings *copy, const struct settings *settings, struct error *err);
void settings_release(struct settings *settings);

/* Checks `text`, and keeps it unless the option has a value from a higher origin. The message says
 * what is wrong with the value; the caller adds where it stood. */
bool settings_set(struct settings *settings, enum option_id id, const char *text,
                  enum origin origin, struct error *err);
/* The same for a value of the matching JSON type. */
bool settings_set_json(struct settings *settings, enum option_id id, const cJSON *value,
                       enum origin origin, struct error *err);
/* The same for a default that was worked out. */
bool settings_set_int(struct settings *settings, enum option_id id, int64_t value,
                      enum origin origin, struct error *err);
/* Leaves the option with no value, not even its default. */
void settings_unset(struct settings *settings, enum option_id id);

/* For a tool whose one operand, if it has one, is the model. `operands` ends with NULL. */
bool settings_read_model_operand(struct settings *settings, char *const *operands,
                                 struct error *err);
/* The same where there must be a model. */
bool settings_require_model(struct settings *settings, char *const *operands, struct error *err);
bool settings_read_environment(struct settings *settings, struct error *err);
/* Applies the text of a MODEL.toml; `name` is for messages. */
bool settings_read_toml(struct settings *settings, const struct buf *text, const char *name,
                        struct error *err);

/* These mark the option as used. With no value they give false, 0 or NULL. */
bool settings_on(struct settings *settings, enum option_id id);
int64_t settings_int(struct settings *settings, enum option_id id);
double settings_number(struct settings *settings, enum option_id id);
const char *settings_text(struct settings *settings, enum option_id id);
const struct setting *settings_list(struct settings *settings, enum option_id id);

/* Whether anything but the default chose the value. */
static inline bool settings_given(const struct settings *settings, enum option_id id) {
    return settings->of[id].origin != FROM_DEFAULT;
}

/* The first option of `group` that is given, or OPTION_COUNT. */
enum option_id settings_first_given(const struct settings *settings, enum option_group group);

/* `mode` ends the message "--FLAG has no effect ...", as in "with --raw". */
bool settings_check_used(const struct settings *settings, const char *mode, struct error *err);

/* {name: {"value": ..., "source": ...}} for the program's options. NULL when memory runs out. */
cJSON *settings_to_json(const struct settings *settings);
