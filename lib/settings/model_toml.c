/* MODEL.toml can arrive with a download, so it sets only options that the table gives a section. */
#include "lib/base/toml.h"
#include "lib/base/util.h"
#include "lib/settings/settings.h"

/* Of the options with one name, the one that a model's file may set counts. */
static const struct option_spec *find_key(const char *key) {
    const struct option_spec *found = NULL;
    for (const struct option_spec *option = option_table; option < option_table + OPTION_COUNT;
         option++) {
        char candidate[64];
        option_key(option, candidate);
        if (str_equal(candidate, key) && (!found || option->toml_section))
            found = option;
    }
    return found;
}

static bool apply_key(struct settings *settings, const char *section, const cJSON *member,
                      struct error *err) {
    const struct option_spec *option = find_key(member->string);
    if (!option)
        return error_fail(err, "unknown key; keys are flag names with underscores");
    if (!option->toml_section)
        return error_fail(err, "a model's file may not set this; pass --%s instead", option->name);
    if (!str_equal(option->toml_section, section))
        return error_fail(err, "this key belongs under [%s]", option->toml_section);
    return settings_set_json(settings, option - option_table, member, FROM_MODEL_TOML, err);
}

static bool apply_sections(struct settings *settings, const cJSON *root, struct error *err) {
    for (const cJSON *section = root->child; section; section = section->next) {
        const char *name = section->string;
        if (!cJSON_IsObject(section) ||
            !(str_equal(name, "behavior") || str_equal(name, "sampling")))
            return error_fail(err, "'%s' is not a [behavior] or [sampling] section", name);
        for (const cJSON *member = section->child; member; member = member->next)
            if (!apply_key(settings, name, member, err))
                return error_prefix(err, "[%s] %s", name, member->string);
    }
    return true;
}

bool settings_read_toml(struct settings *settings, const struct buf *text, const char *name,
                        struct error *err) {
    cJSON *root = toml_parse(buf_str(text), text->length, err);
    bool ok = root && apply_sections(settings, root, err);
    cJSON_Delete(root);
    if (ok)
        return true;
    err->kind = ERROR_FAILED;
    return error_prefix(err, "%s", name);
}
