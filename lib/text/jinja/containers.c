/* Lists and dicts. */
#include "lib/base/map.h"
#include "lib/text/jinja/value.h"

enum { MAX_UNHASHED_KEYS = 8 };

static bool can_grow_in_place(struct list list) {
    return list.store && list.stride == 1 && list.store->count < list.store->capacity &&
           (size_t)(list.first + list.count) == list.store->count;
}

void jinja_push(struct run *run, struct list *list, struct value item) {
    run_steps(run, 1);
    if (!can_grow_in_place(*list)) {
        size_t capacity = 2 * (size_t)list->count + 2;
        struct list_store *store = jinja_alloc(run, sizeof *store + capacity * sizeof item);
        run_steps(run, list->count);
        *store = (struct list_store){list->count, capacity};
        for (int i = 0; i < list->count; i++)
            store->items[i] = list_at(*list, i);
        *list = (struct list){store, 0, 1, list->count};
    }
    list->store->items[list->store->count++] = item;
    list->count++;
}

void jinja_extend(struct run *run, struct list *list, struct list items) {
    for (int i = 0; i < items.count; i++)
        jinja_push(run, list, list_at(items, i));
}

struct value jinja_new_generator(struct run *run, struct list items) {
    struct list *unread = jinja_alloc(run, sizeof *unread);
    *unread = items;
    return (struct value){TYPE_GENERATOR, .unread = unread};
}

struct value jinja_new_dict(struct run *run) {
    struct dict *dict = jinja_alloc(run, sizeof *dict);
    *dict = (struct dict){0};
    return (struct value){TYPE_DICT, .dict = dict};
}

/* Equal keys, such as 1, 1.0 and true, hash alike. Fails on what cannot be a key. */
static uint64_t hash(struct run *run, struct value key) {
    if (key.type == TYPE_STRING) {
        run_scan(run, key.text.length);
        return map_hash(text_bytes(key.text), key.text.length);
    }
    if (is_number(key)) {
        double real = jinja_need_real(run, key) + 0.0; /* turns -0.0 into 0.0 */
        return map_hash(&real, sizeof real);
    }
    if (key.type == TYPE_LIST || key.type == TYPE_DICT || key.type == TYPE_VIEW)
        jinja_fail_type(run, "make a key of", key);
    uint64_t sum = 0;
    run_enter(run);
    for (int i = 0; key.type == TYPE_TUPLE && i < key.list.count; i++)
        sum = sum * 31 + hash(run, list_at(key.list, i));
    run_leave(run);
    return sum;
}

/* The slot that holds `key`, or the free one where it belongs. */
static int32_t *probe(struct run *run, const struct dict *dict, struct value key) {
    for (uint64_t i = hash(run, key);; i++) {
        int32_t *slot = &dict->slots[i & (dict->slot_count - 1)];
        if (!*slot || jinja_equal(run, list_at(dict->keys, *slot - 1), key))
            return slot;
    }
}

/* The position of `key`, or -1. */
static int position(struct run *run, const struct dict *dict, struct value key) {
    if (dict->slots)
        return *probe(run, dict, key) - 1;
    if (key.type != TYPE_STRING)
        hash(run, key);
    for (int i = 0; i < dict->keys.count; i++)
        if (jinja_equal(run, list_at(dict->keys, i), key))
            return i;
    return -1;
}

struct value jinja_dict_get(struct run *run, const struct dict *dict, struct value key) {
    int at = position(run, dict, key);
    return at < 0 ? VALUE_ABSENT : list_at(dict->values, at);
}

/* Enters the newest key into the hash table, which stays at most half full. */
static void index_newest(struct run *run, struct dict *dict) {
    int count = dict->keys.count, first = count - 1;
    if (2 * (size_t)count > dict->slot_count) {
        dict->slot_count = MAX(4 * dict->slot_count, (size_t)4 * MAX_UNHASHED_KEYS);
        dict->slots = jinja_alloc(run, dict->slot_count * sizeof *dict->slots);
        memset(dict->slots, 0, dict->slot_count * sizeof *dict->slots);
        first = 0;
    }
    for (int i = first; i < count; i++)
        *probe(run, dict, list_at(dict->keys, i)) = i + 1;
}

void jinja_dict_put(struct run *run, struct dict *dict, struct value key, struct value value) {
    int at = position(run, dict, key);
    if (at >= 0) {
        dict->values.store->items[at] = value;
        return;
    }
    jinja_push(run, &dict->keys, key);
    jinja_push(run, &dict->values, value);
    if (dict->keys.count > MAX_UNHASHED_KEYS)
        index_newest(run, dict);
}

struct list jinja_dict_items(struct run *run, const struct dict *dict) {
    struct list items = {0};
    for (int i = 0; i < dict->keys.count; i++) {
        struct list pair = {0};
        jinja_push(run, &pair, list_at(dict->keys, i));
        jinja_push(run, &pair, list_at(dict->values, i));
        jinja_push(run, &items, value_list(TYPE_TUPLE, pair));
    }
    return items;
}
