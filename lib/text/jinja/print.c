/* Python's str() and repr(). */
#include <stdio.h>

#include "lib/text/jinja/value.h"

void jinja_append_escaped(struct run *run, struct text *out, struct text text, escaper *escape) {
    size_t copied = 0;
    run_steps(run, text.length / 2);
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        char replacement[ESCAPE_SIZE];
        if (!escape(jinja_next_code(text, &end), replacement))
            continue;
        jinja_append(run, out, text_slice(text, copied, start));
        jinja_append_str(run, out, replacement, text_marks(text)[start]);
        copied = end;
    }
    jinja_append(run, out, text_from(text, copied));
}

static bool escape_html(int32_t code, char escape[ESCAPE_SIZE]) {
    static const char *const entities[] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&#39;", ['"'] = "&#34;"};
    if ((size_t)code >= COUNT_OF(entities) || !entities[code])
        return false;
    return snprintf(escape, ESCAPE_SIZE, "%s", entities[code]);
}

struct value jinja_escape(struct run *run, struct value value) {
    if (value.safe)
        return value;
    struct value escaped = {TYPE_STRING, .safe = true, .text = {0}};
    jinja_append_escaped(run, &escaped.text, jinja_str(run, value), escape_html);
    return escaped;
}

static bool escape_in_double_quotes(int32_t code, char escape[ESCAPE_SIZE]) {
    static const char letters[] = {['\t'] = 't', ['\n'] = 'n', ['\r'] = 'r', ['\\'] = '\\'};
    if ((size_t)code < sizeof letters && letters[code])
        return snprintf(escape, ESCAPE_SIZE, "\\%c", letters[code]);
    if (jinja_is_printable(code))
        return false;
    if (code < 0x100)
        return snprintf(escape, ESCAPE_SIZE, "\\x%02x", code);
    return snprintf(escape, ESCAPE_SIZE, code < 0x10000 ? "\\u%04x" : "\\U%08x", code);
}

static bool escape_in_single_quotes(int32_t code, char escape[ESCAPE_SIZE]) {
    if (code == '\'')
        return snprintf(escape, ESCAPE_SIZE, "\\'");
    return escape_in_double_quotes(code, escape);
}

static void repr_string(struct run *run, struct text *out, struct value string) {
    const char *bytes = text_bytes(string.text);
    size_t length = string.text.length;
    bool single = !memchr(bytes, '\'', length) || memchr(bytes, '"', length);
    jinja_append_str(run, out, string.safe ? "Markup(" : "", string.from_user);
    jinja_append_str(run, out, single ? "'" : "\"", string.from_user);
    jinja_append_escaped(run, out, string.text,
                         single ? escape_in_single_quotes : escape_in_double_quotes);
    jinja_append_str(run, out, single ? "'" : "\"", string.from_user);
    jinja_append_str(run, out, string.safe ? ")" : "", string.from_user);
}

/* Writes the items of `container` between brackets, each after its key if there are `keys`. */
static void repr_items(struct run *run, struct text *out, struct value container, const char *open,
                       const char *close) {
    bool keyed = !is_list_or_tuple(container);
    struct list items = keyed ? container.dict->values : container.list;
    run_enter(run);
    jinja_append_str(run, out, open, container.from_user);
    for (int i = 0; i < items.count; i++) {
        jinja_append_str(run, out, i ? ", " : "", container.from_user);
        if (keyed) {
            jinja_repr(run, out, list_at(container.dict->keys, i));
            jinja_append_str(run, out, ": ", container.from_user);
        }
        jinja_repr(run, out, list_at(items, i));
    }
    jinja_append_str(run, out, close, container.from_user);
    run_leave(run);
}

void jinja_repr(struct run *run, struct text *out, struct value value) {
    switch (value.type) {
    case TYPE_UNDEFINED:
        jinja_append_str(run, out, "Undefined", false);
        break;
    case TYPE_NONE:
        jinja_append_str(run, out, "None", value.from_user);
        break;
    case TYPE_BOOL:
        jinja_append_str(run, out, value.integer ? "True" : "False", value.from_user);
        break;
    case TYPE_INT:
    case TYPE_FLOAT:
        jinja_print_number(run, out, value);
        break;
    case TYPE_BIG_INT:
        jinja_append(run, out, value.text);
        break;
    case TYPE_STRING:
        repr_string(run, out, value);
        break;
    case TYPE_LIST:
        repr_items(run, out, value, "[", "]");
        break;
    case TYPE_TUPLE:
        repr_items(run, out, value, "(", value.list.count == 1 ? ",)" : ")");
        break;
    case TYPE_DICT:
        repr_items(run, out, value, "{", "}");
        break;
    case TYPE_NAMESPACE:
        repr_items(run, out, value, "<Namespace {", "}>");
        break;
    default:
        jinja_refuse(run, "printing %s", jinja_type_name(value));
    }
}

struct text jinja_str(struct run *run, struct value value) {
    if (value.type == TYPE_STRING)
        return value.text;
    struct text text = {0};
    if (value.type != TYPE_UNDEFINED)
        jinja_repr(run, &text, value);
    return text;
}

struct text jinja_join(struct run *run, struct list items, struct text separator) {
    struct text joined = {0};
    run_steps(run, items.count);
    for (int i = 0; i < items.count; i++) {
        if (i)
            jinja_append(run, &joined, separator);
        jinja_append(run, &joined, jinja_str(run, list_at(items, i)));
    }
    return joined;
}
