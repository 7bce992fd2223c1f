#include "lib/text/jinja/jinja.h"

#include "lib/base/utf8.h"
#include "lib/text/jinja/eval.h"

struct jinja_template {
    struct arena arena; /* holds the tree, and this struct too */
    const struct node *root;
};

/* The two functions that call setjmp change no local variable after it. */
static struct jinja_template *try_compile(struct run *run, const char *source, size_t length) {
    if (setjmp(run->failure))
        return NULL;
    struct node *root = jinja_parse(run, source, length);
    jinja_resolve(run, root);
    struct jinja_template *template = jinja_alloc(run, sizeof *template);
    *template = (struct jinja_template){run->arena, root};
    return template;
}

static bool check_source(const char *source, size_t length, struct error *err) {
    if (length > JINJA_MAX_SOURCE)
        return error_fail(err, "the template is larger than the limit of %d bytes",
                          JINJA_MAX_SOURCE);
    return utf8_check(source, length, err);
}

struct jinja_template *jinja_compile(const char *source, size_t length, struct error *err) {
    if (!check_source(source, length, err))
        return NULL;
    struct run run = {.err = err,
                      .line = 1,
                      .compiling = true,
                      .memory_limit = JINJA_BASE_MEMORY,
                      .step_limit = JINJA_BASE_STEPS};
    struct jinja_template *template = try_compile(&run, source, length);
    if (!template)
        arena_release(&run.arena);
    return template;
}

void jinja_free(struct jinja_template *template) {
    if (!template)
        return;
    struct arena arena = template->arena;
    arena_release(&arena);
}

static bool try_render(struct run *run, const struct node *root, const cJSON *variables,
                       struct prompt_text *out) {
    if (setjmp(run->failure))
        return false;
    run->variables =
        jinja_need_dict(run, variables ? jinja_import(run, variables) : jinja_new_dict(run));
    size_t given = run->arena.total;
    run->steps = 0;
    run->step_limit = JINJA_BASE_STEPS + given;
    run->memory_limit = JINJA_BASE_MEMORY + JINJA_MEMORY_FACTOR * given;

    struct text text = jinja_capture(run, jinja_new_scope(run, root, NULL));
    buf_add(&out->text, text_bytes(text), text.length);
    buf_add(&out->from_user, text_marks(text), text.length);
    return buf_check(&out->text, run->err) && buf_check(&out->from_user, run->err);
}

bool jinja_render(const struct jinja_template *template, const cJSON *variables, time_t now,
                  struct prompt_text *out, struct error *err) {
    /* The variables are the caller's, so the limits begin once they are read. */
    struct run run = {
        .err = err, .line = 1, .now = now, .memory_limit = SIZE_MAX, .step_limit = SIZE_MAX};
    bool ok = try_render(&run, template->root, variables, out);
    arena_release(&run.arena);
    if (!ok)
        prompt_text_release(out);
    return ok;
}

static bool reads(const struct node *list, const char *name) {
    for (const struct node *node = list; node; node = node->next) {
        if (node->kind == NODE_NAME && text_is(node->name, name))
            return true;
        for (size_t i = 0; i < COUNT_OF(node->parts); i++)
            if (reads(node->parts[i], name))
                return true;
    }
    return false;
}

bool jinja_reads(const struct jinja_template *template, const char *name) {
    return reads(template->root, name);
}
