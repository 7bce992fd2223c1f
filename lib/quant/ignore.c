#include "lib/quant/ignore.h"

#include "lib/base/util.h"
#include "lib/model/quantized/targets.h"

#define WEIGHT ".weight"

/* The module of a tensor that may be a linear layer's weights. */
static bool module_of(const struct tensor *tensor, struct buf *module) {
    if (tensor->rank != 2 || !str_ends_with(tensor->name, WEIGHT))
        return false;
    buf_set_length(module, 0);
    buf_add(module, tensor->name, strlen(tensor->name) - strlen(WEIGHT));
    return true;
}

/* A tied head has no tensor, but users name it by habit. */
static bool check_pattern(const struct quant_plan *plan, const char *pattern, struct error *err) {
    struct buf module = {0};
    bool found = false, ok = target_matches(pattern, "lm_head", "Linear", &found, err);
    for (size_t i = 0; ok && !found && i < tensors_count(plan->tensors); i++)
        if (module_of(&tensors_all(plan->tensors)[i], &module))
            ok = buf_check(&module, err) &&
                 target_matches(pattern, module.data, "Linear", &found, err);
    buf_release(&module);
    if (!ok) {
        err->kind = ERROR_USAGE;
        return error_prefix(err, "--ignore");
    }
    return found || error_usage(err,
                                "--ignore '%.200s' matches no module; give a whole name, such as "
                                "%s, or one like 're:.*down_proj'",
                                pattern, plan->projections[LAYER_PROJECTIONS - 1].members->module);
}

static bool is_ignored(const struct setting *patterns, const char *module, bool *ignored,
                       struct error *err) {
    *ignored = false;
    for (size_t i = 0; !*ignored && i < patterns->count; i++)
        if (!target_matches(patterns->texts[i], module, "Linear", ignored, err))
            return error_prefix(err, "--ignore");
    return true;
}

static bool mark(struct projection *p, const struct setting *patterns, struct error *err) {
    for (int i = 0; i < p->count; i++) {
        bool ignored;
        if (!is_ignored(patterns, p->members[i].module, &ignored, err))
            return false;
        if (i && ignored != p->ignored)
            return error_usage(err,
                               "--ignore matches '%s' but not '%s', and engines run them as one "
                               "matrix; ignore both or neither",
                               p->members[ignored ? i : 0].module,
                               p->members[ignored ? 0 : i].module);
        p->ignored = ignored;
    }
    return true;
}

bool ignore_apply(struct quant_plan *plan, const struct setting *patterns, struct error *err) {
    for (size_t i = 0; i < patterns->count; i++)
        if (!check_pattern(plan, patterns->texts[i], err))
            return false;
    bool all = true;
    for (int i = 0; i < plan->projection_count; i++) {
        if (!mark(&plan->projections[i], patterns, err))
            return false;
        all = all && plan->projections[i].ignored;
    }
    return !all || error_usage(err, "--ignore leaves nothing to quantize");
}

static void add_escaped(struct buf *out, const char *text) {
    for (; *text; text++)
        buf_printf(out, "%s%c", *text == '.' ? "\\" : "", *text);
}

/* Loaders move the parts of a multimodal model under other prefixes than its files have, so those
 * are named by expressions that fit any. Gives nothing for what needs no entry. */
static void name_module(const struct model *model, const char *module, struct buf *entry) {
    const struct family *family = model->description.family;
    const char *trunk = model->binding.layout.trunk;
    const char *own = str_starts_with(module, trunk) ? module + strlen(trunk) : "";
    if (str_equal(module, "lm_head") ||
        str_equal(own, family_module_name(family, MODULE_EMBEDDING)))
        return;
    for (size_t i = 0; i < COUNT_OF(family->unused) && family->unused[i]; i++)
        if (str_starts_with(module, family->unused[i])) {
            const char *part = family->unused[i];
            buf_add_str(entry, "re:.*");
            add_escaped(entry, str_starts_with(part, "model.") ? part + strlen("model.") : part);
            return;
        }
    if (family->nested && str_starts_with(own, "layers.")) {
        buf_add_str(entry, "re:.*\\.");
        add_escaped(entry, own);
        buf_add_char(entry, '$');
    } else {
        buf_add_str(entry, module);
    }
}

const char *const *ignore_list(struct quant_plan *plan) {
    const char **list = arena_alloc(&plan->names, (plan->copied_count + 1) * sizeof *list);
    struct buf module = {0}, entry = {0};
    size_t count = 0;
    for (size_t i = 0; list && i < plan->copied_count; i++) {
        if (!module_of(&plan->outputs[i], &module))
            continue;
        buf_set_length(&entry, 0);
        name_module(plan->model, buf_str(&module), &entry);
        char *copy = arena_alloc(&plan->names, entry.length + 1);
        if (!copy || module.failed || entry.failed)
            list = NULL;
        else if (entry.length && !(count && str_equal(list[count - 1], entry.data)))
            list[count++] = memcpy(copy, entry.data, entry.length + 1);
    }
    buf_release(&module);
    buf_release(&entry);
    if (list)
        list[count] = NULL;
    return list;
}
