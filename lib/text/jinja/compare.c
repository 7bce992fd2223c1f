/* Equality, order, membership and sorting. */
#include "lib/text/jinja/value.h"

/* Holds every integer and every float exactly. */
static long double exact(struct value number) {
    return number.type == TYPE_FLOAT ? (long double)number.real : (long double)number.integer;
}

/* How many items at the front are equal. */
static int common_prefix(struct run *run, struct list a, struct list b) {
    int count = 0;
    run_enter(run);
    while (count < MIN(a.count, b.count) && jinja_equal(run, list_at(a, count), list_at(b, count)))
        count++;
    run_leave(run);
    return count;
}

static bool equal_dicts(struct run *run, const struct dict *a, const struct dict *b) {
    bool equal = a->keys.count == b->keys.count;
    run_enter(run);
    for (int i = 0; equal && i < a->keys.count; i++)
        equal =
            jinja_equal(run, list_at(a->values, i), jinja_dict_get(run, b, list_at(a->keys, i)));
    run_leave(run);
    return equal;
}

bool jinja_equal(struct run *run, struct value a, struct value b) {
    run_steps(run, 1);
    if (is_number(a) && is_number(b))
        return exact(a) == exact(b);
    if (a.type != b.type)
        return false;
    switch (a.type) {
    case TYPE_UNDEFINED:
    case TYPE_NONE:
        return true;
    case TYPE_BIG_INT:
    case TYPE_STRING:
        return a.text.length == b.text.length && !jinja_compare_texts(run, a.text, b.text);
    case TYPE_LIST ... TYPE_RANGE:
        return a.list.count == b.list.count && common_prefix(run, a.list, b.list) == a.list.count;
    case TYPE_DICT:
        return a.dict == b.dict || equal_dicts(run, a.dict, b.dict);
    case TYPE_NAMESPACE:
        return a.dict == b.dict;
    default:
        jinja_refuse(run, "comparing %s", jinja_type_name(a));
    }
}

static bool is_less(struct run *run, struct value a, struct value b, bool or_equal) {
    if (is_number(a) && is_number(b))
        return or_equal ? exact(a) <= exact(b) : exact(a) < exact(b);
    if (a.type == TYPE_STRING && b.type == TYPE_STRING)
        return jinja_compare_texts(run, a.text, b.text) < or_equal;
    if (a.type != b.type || !is_list_or_tuple(a))
        jinja_fail(run, "cannot order %s and %s", jinja_type_name(a), jinja_type_name(b));
    int same = common_prefix(run, a.list, b.list);
    if (same == a.list.count || same == b.list.count)
        return a.list.count < b.list.count + or_equal;
    run_enter(run);
    bool less = is_less(run, list_at(a.list, same), list_at(b.list, same), or_equal);
    run_leave(run);
    return less;
}

static bool contains(struct run *run, struct value container, struct value item) {
    if (container.type == TYPE_STRING)
        return jinja_find(run, container.text, jinja_need_text(run, item)) != TEXT_NOT_FOUND;
    if (container.type == TYPE_DICT)
        return jinja_dict_get(run, container.dict, item).type != TYPE_ABSENT;
    struct list items = jinja_items(run, container);
    for (int i = 0; i < items.count; i++)
        if (jinja_equal(run, list_at(items, i), item)) {
            jinja_unread(container, list_from(items, i + 1));
            return true;
        }
    return false;
}

bool jinja_compare(struct run *run, enum operation op, struct value a, struct value b) {
    switch (op) {
    case OP_EQUAL:
    case OP_UNEQUAL:
        return jinja_equal(run, a, b) == (op == OP_EQUAL);
    case OP_LESS:
    case OP_LESS_EQUAL:
        return is_less(run, a, b, op == OP_LESS_EQUAL);
    case OP_GREATER:
    case OP_GREATER_EQUAL:
        return is_less(run, b, a, op == OP_GREATER_EQUAL);
    default:
        return contains(run, b, a) == (op == OP_IN);
    }
}

/* A merge sort of positions in `keys`. A comparison may fail, and qsort must not be jumped out of.
 */
static void sort_positions(struct run *run, struct list keys, int *positions, int *spare,
                           int count) {
    if (count < 2)
        return;
    int half = count / 2;
    sort_positions(run, keys, positions, spare, half);
    sort_positions(run, keys, positions + half, spare, count - half);
    run_steps(run, count);
    memcpy(spare, positions, half * sizeof *spare);
    for (int left = 0, right = half, to = 0; left < half; to++) {
        bool take_right = right < count && is_less(run, list_at(keys, positions[right]),
                                                   list_at(keys, spare[left]), false);
        positions[to] = take_right ? positions[right++] : spare[left++];
    }
}

struct list jinja_sort(struct run *run, struct list items, struct list keys, bool descending) {
    if (descending)
        return list_reversed(jinja_sort(run, list_reversed(items), list_reversed(keys), false));
    int *positions = jinja_alloc(run, 2 * sizeof *positions * items.count);
    for (int i = 0; i < items.count; i++)
        positions[i] = i;
    sort_positions(run, keys, positions, positions + items.count, items.count);
    struct list sorted = {0};
    for (int i = 0; i < items.count; i++)
        jinja_push(run, &sorted, list_at(items, positions[i]));
    return sorted;
}
