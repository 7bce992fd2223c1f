/* Attributes, items and slices. As in Jinja, `a.b` falls back on `a['b']` and the other way round,
 * and what neither finds is undefined. */
#include "lib/text/jinja/builtin.h"
#include "lib/text/jinja/eval.h"

static struct value find_attribute(struct run *run, struct value subject, struct text name) {
    if (subject.type == TYPE_NAMESPACE)
        return jinja_dict_get(run, subject.dict, value_string(name));
    if (subject.type == TYPE_LOOP)
        return jinja_loop_attribute(run, subject.loop, name);
    return jinja_find_method(run, subject, name);
}

static struct value find_character(struct run *run, struct value string, int64_t index) {
    struct text text = string.text;
    size_t start = jinja_seek(run, text, index), end = start;
    if (start == text.length || (index < 0 && index != -1 && !jinja_seek(run, text, index + 1)))
        return VALUE_ABSENT;
    jinja_next_code(text, &end);
    string.text = text_slice(text, start, end);
    return string;
}

static struct value find_item(struct run *run, struct value subject, struct value key) {
    if (subject.type == TYPE_DICT && key.type != TYPE_LIST && key.type != TYPE_DICT)
        return jinja_dict_get(run, subject.dict, key);
    if (!is_whole(key))
        return VALUE_ABSENT;
    if (subject.type == TYPE_STRING)
        return find_character(run, subject, key.integer);
    if (!is_list_or_tuple(subject) && subject.type != TYPE_RANGE)
        return VALUE_ABSENT;
    int64_t index = key.integer < 0 ? key.integer + subject.list.count : key.integer;
    return index >= 0 && index < subject.list.count ? list_at(subject.list, index) : VALUE_ABSENT;
}

struct value jinja_attribute(struct run *run, struct value subject, struct text name) {
    if (subject.type == TYPE_UNDEFINED)
        jinja_fail_type(run, "look into", subject);
    struct value found = find_attribute(run, subject, name);
    if (found.type == TYPE_ABSENT)
        found = find_item(run, subject, value_string(name));
    return value_or(found, value_undefined(name));
}

struct value jinja_item(struct run *run, struct value subject, struct value key) {
    if (subject.type == TYPE_UNDEFINED)
        jinja_fail_type(run, "look into", subject);
    struct text name = key.type == TYPE_STRING ? key.text : (struct text){0};
    struct value found = find_item(run, subject, key);
    if (found.type == TYPE_ABSENT && name.length)
        found = find_attribute(run, subject, name);
    return value_or(found, value_undefined(name));
}

/* The position that a slice's bound means, from `lowest` to `count + lowest`. */
static int64_t place_bound(struct run *run, struct value bound, int64_t count, int64_t lowest) {
    int64_t index = jinja_need_int(run, bound);
    return index < 0 ? MAX(index + count, lowest) : MIN(index, count + lowest);
}

static struct list slice_list(struct run *run, struct list list, struct value start,
                              struct value stop, int64_t step) {
    int64_t count = list.count, lowest = step < 0 ? -1 : 0;
    int64_t from = step < 0 ? count - 1 : 0, to = step < 0 ? -1 : count;
    if (is_given(start))
        from = place_bound(run, start, count, lowest);
    if (is_given(stop))
        to = place_bound(run, stop, count, lowest);
    return list_slice(list, from, step, count_steps(from, to, step));
}

static struct text slice_text(struct run *run, struct text text, struct value start,
                              struct value stop, int64_t step) {
    if (step != 1) {
        struct list characters = jinja_items(run, value_string(text));
        return jinja_join(run, slice_list(run, characters, start, stop, step), (struct text){0});
    }
    size_t from = is_given(start) ? jinja_seek(run, text, jinja_need_int(run, start)) : 0;
    size_t to = is_given(stop) ? jinja_seek(run, text, jinja_need_int(run, stop)) : text.length;
    return text_slice(text, from, MAX(from, to));
}

struct value jinja_slice(struct run *run, struct value subject, struct value start,
                         struct value stop, struct value step) {
    int64_t stride = is_given(step) ? jinja_need_int(run, step) : 1;
    if (!stride)
        jinja_fail(run, "the step of a slice cannot be zero");
    if (subject.type == TYPE_STRING)
        subject.text = slice_text(run, subject.text, start, stop, stride);
    else if (is_list_or_tuple(subject) || subject.type == TYPE_RANGE)
        subject.list = slice_list(run, subject.list, start, stop, stride);
    else
        jinja_fail_type(run, "slice", subject);
    return subject;
}

void jinja_set_attribute(struct run *run, struct value subject, struct value name,
                         struct value value) {
    if (subject.type != TYPE_NAMESPACE)
        jinja_fail_type(run, "set an attribute of", subject);
    if (name.type == TYPE_STRING && text_at(name.text, 0) == '_')
        jinja_fail(run, "the attribute '%.*s' cannot begin with '_'", TEXT_SHOWN(name.text));
    int count = subject.dict->keys.count;
    jinja_dict_put(run, subject.dict, name, value);
    if (subject.dict->keys.count > count || !(is_number(value) || value.type == TYPE_NONE))
        run->escapes++;
}
