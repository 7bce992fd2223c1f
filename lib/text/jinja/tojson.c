/* transformers' `tojson`, which is Python's json.dumps. */
#include <math.h>
#include <stdio.h>

#include "lib/text/jinja/builtin.h"

struct writer {
    struct run *run;
    struct text out, indent, comma, colon;
    bool indented, sort_keys;
    escaper *escape;
};

static bool escape_controls(int32_t code, char escape[ESCAPE_SIZE]) {
    static const char letters[] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                   ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\'};
    if ((size_t)code < sizeof letters && letters[code])
        return snprintf(escape, ESCAPE_SIZE, "\\%c", letters[code]);
    return code < ' ' && snprintf(escape, ESCAPE_SIZE, "\\u%04x", code);
}

static bool escape_to_ascii(int32_t code, char escape[ESCAPE_SIZE]) {
    if (code <= '~')
        return escape_controls(code, escape);
    if (code < 0x10000)
        return snprintf(escape, ESCAPE_SIZE, "\\u%04x", code);
    return snprintf(escape, ESCAPE_SIZE, "\\u%04x\\u%04x",
                    0xD800 | ((code - 0x10000) >> 10 & 0x3FF), 0xDC00 | (code & 0x3FF));
}

/* Writes punctuation or a word that belongs to `owner`. */
static void put(struct writer *w, const char *string, struct value owner) {
    jinja_append_str(w->run, &w->out, string, owner.from_user);
}

static void write_scalar(struct writer *w, struct value value) {
    if (value.type == TYPE_NONE)
        put(w, "null", value);
    else if (value.type == TYPE_BOOL)
        put(w, value.integer ? "true" : "false", value);
    else if (value.type == TYPE_FLOAT && !isfinite(value.real))
        put(w, isnan(value.real) ? "NaN" : value.real < 0 ? "-Infinity" : "Infinity", value);
    else if (is_number(value) || value.type == TYPE_BIG_INT)
        jinja_repr(w->run, &w->out, value);
    else
        jinja_fail_type(w->run, "make JSON of", value);
}

static void write_quoted(struct writer *w, struct value value) {
    put(w, "\"", value);
    if (value.type == TYPE_STRING)
        jinja_append_escaped(w->run, &w->out, value.text, w->escape);
    else
        write_scalar(w, value);
    put(w, "\"", value);
}

static void break_line(struct writer *w, struct value container, int level) {
    if (!w->indented)
        return;
    put(w, "\n", container);
    run_steps(w->run, level);
    for (int i = 0; i < level; i++)
        jinja_append(w->run, &w->out, w->indent);
}

static void write_value(struct writer *w, struct value value, int level);

static void write_container(struct writer *w, struct value container, int level) {
    bool keyed = container.type == TYPE_DICT;
    struct list keys = jinja_items(w->run, container);
    struct list items = keyed ? container.dict->values : keys;
    if (keyed && w->sort_keys) {
        items = jinja_sort(w->run, items, keys, false);
        keys = jinja_sort(w->run, keys, keys, false);
    }
    put(w, keyed ? "{" : "[", container);
    for (int i = 0; i < items.count; i++) {
        if (i)
            jinja_append(w->run, &w->out, w->comma);
        break_line(w, container, level + 1);
        if (keyed) {
            write_quoted(w, list_at(keys, i));
            jinja_append(w->run, &w->out, w->colon);
        }
        write_value(w, list_at(items, i), level + 1);
    }
    if (items.count)
        break_line(w, container, level);
    put(w, keyed ? "}" : "]", container);
}

static void write_value(struct writer *w, struct value value, int level) {
    run_enter(w->run);
    if (value.type == TYPE_STRING)
        write_quoted(w, value);
    else if (value.type == TYPE_DICT || is_list_or_tuple(value))
        write_container(w, value, level);
    else
        write_scalar(w, value);
    run_leave(w->run);
}

struct value jinja_tojson(struct run *run, const struct call *call) {
    struct value indent = call->arg[1], separators = call->arg[2];
    struct writer w = {
        .run = run,
        .escape = jinja_truth(call->arg[0]) ? escape_to_ascii : escape_controls,
        .indented = is_given(indent),
        .sort_keys = jinja_truth(call->arg[3]),
    };
    if (w.indented)
        w.indent = jinja_indentation(run, indent);
    if (is_given(separators)) {
        struct list pair = jinja_unpack(run, separators, 2);
        w.comma = jinja_need_text(run, list_at(pair, 0));
        w.colon = jinja_need_text(run, list_at(pair, 1));
    } else {
        jinja_append_str(run, &w.comma, w.indented ? "," : ", ", call->self.from_user);
        jinja_append_str(run, &w.colon, ": ", call->self.from_user);
    }
    write_value(&w, call->self, 0);
    return value_string(w.out);
}
