/* Values and what Python does with them. A value is small and is passed by copy; what it points to
 * lives in the run's arena. Only namespaces, generators and loops ever change. */
#pragma once

#include "lib/text/jinja/text.h"

enum type {
    TYPE_ABSENT,    /* no value: an argument left out, a key not found */
    TYPE_UNDEFINED, /* `text` is the name that was looked for */
    TYPE_NONE,
    TYPE_BOOL, /* in `integer` */
    TYPE_INT,
    TYPE_FLOAT,
    TYPE_BIG_INT, /* the digits in `text`; it prints, but does no arithmetic */
    TYPE_STRING,
    TYPE_LIST,
    TYPE_TUPLE,
    TYPE_RANGE,
    TYPE_VIEW,      /* a dict's keys, values or items, in `list` */
    TYPE_GENERATOR, /* what map and select give: it has no length, and reading empties it */
    TYPE_DICT,
    TYPE_NAMESPACE, /* in `dict` */
    TYPE_LOOP,
    TYPE_MACRO,
    TYPE_FUNCTION,
};

/* Like a text, a view of a store that grows in place. Item i is at `first + i * stride`; without a
 * store it is that number itself, which is how a range is held. A zeroed list is empty. */
struct list {
    struct list_store *store;
    int64_t first;
    int32_t stride, count;
};

struct value {
    enum type type;
    bool from_user; /* marks what the value prints as; a string has its own marks */
    bool safe;      /* a string that passed the `safe` filter, and so escapes what is added to it */
    union {
        int64_t integer;
        double real;
        struct text text;
        struct list list;
        struct list *unread; /* of a generator */
        struct dict *dict;
        struct loop *loop;
        struct {
            const struct node *node;
            struct scope *scope;
        } macro;
        struct {
            const struct builtin *builtin;
            const struct value *self; /* of a method, else NULL */
        } function;
    };
};

struct list_store {
    size_t count, capacity;
    struct value items[];
};

/* Keys in the order of insertion. */
struct dict {
    struct list keys, values;
    int32_t *slots; /* a hash table of positions plus one; NULL while there are few keys */
    size_t slot_count;
};

#define VALUE_ABSENT ((struct value){.type = TYPE_ABSENT})
#define VALUE_NONE ((struct value){.type = TYPE_NONE})

static inline struct value value_undefined(struct text name) {
    return (struct value){TYPE_UNDEFINED, .text = name};
}

static inline struct value value_bool(bool truth) {
    return (struct value){TYPE_BOOL, .integer = truth};
}

static inline struct value value_int(int64_t integer) {
    return (struct value){TYPE_INT, .integer = integer};
}

static inline struct value value_float(double real) {
    return (struct value){TYPE_FLOAT, .real = real};
}

static inline struct value value_string(struct text text) {
    return (struct value){TYPE_STRING, .text = text};
}

static inline struct value value_list(enum type type, struct list list) {
    return (struct value){type, .list = list};
}

static inline bool is_whole(struct value value) {
    return value.type == TYPE_BOOL || value.type == TYPE_INT;
}

static inline bool is_number(struct value value) {
    return is_whole(value) || value.type == TYPE_FLOAT;
}

static inline bool is_list_or_tuple(struct value value) {
    return value.type == TYPE_LIST || value.type == TYPE_TUPLE;
}

/* Whether an optional argument has a value other than None. */
static inline bool is_given(struct value value) {
    return value.type != TYPE_ABSENT && value.type != TYPE_NONE;
}

static inline struct value value_or(struct value value, struct value fallback) {
    return value.type == TYPE_ABSENT ? fallback : value;
}

static inline struct value list_at(struct list list, int64_t index) {
    int64_t at = list.first + index * list.stride;
    return list.store ? list.store->items[at] : value_int(at);
}

/* `count` items from `start`, at every `step`. */
static inline struct list list_slice(struct list list, int64_t start, int64_t step, int64_t count) {
    return (struct list){list.store, list.first + start * list.stride,
                         count > 1 ? step * list.stride : 1, count};
}

static inline struct list list_from(struct list list, int64_t start) {
    return list_slice(list, start, 1, list.count - start);
}

static inline struct list list_reversed(struct list list) {
    return list_slice(list, list.count - 1, -1, list.count);
}

/* How many of from, from + step, ... come before `to`. Both ends fit in 32 bits. */
static inline int64_t count_steps(int64_t from, int64_t to, int64_t step) {
    if (step > 0)
        return to > from ? (to - from - 1) / step + 1 : 0;
    return to < from ? (to - from + 1) / step + 1 : 0;
}

/* containers.c */

void jinja_push(struct run *run, struct list *list, struct value item);
void jinja_extend(struct run *run, struct list *list, struct list items);
struct value jinja_new_generator(struct run *run, struct list items);
struct value jinja_new_dict(struct run *run);
/* Absent if there is no such key. */
struct value jinja_dict_get(struct run *run, const struct dict *dict, struct value key);
void jinja_dict_put(struct run *run, struct dict *dict, struct value key, struct value value);
/* The (key, value) tuples. */
struct list jinja_dict_items(struct run *run, const struct dict *dict);

/* value.c */

struct value jinja_import(struct run *run, const cJSON *json);
const char *jinja_type_name(struct value value);
/* Fails with "cannot VERB TYPE", or by naming a value that is undefined. */
_Noreturn void jinja_fail_type(struct run *run, const char *verb, struct value value);
bool jinja_truth(struct value value);
bool jinja_has_length(struct value value);
int64_t jinja_length(struct run *run, struct value value);
/* What iterating over `value` yields. */
struct list jinja_items(struct run *run, struct value value);
/* The items, which must be `count`. */
struct list jinja_unpack(struct run *run, struct value value, int count);
/* Gives back to a generator the items that its reader did not reach. */
void jinja_unread(struct value value, struct list rest);
/* These fail unless the value has the type. */
int64_t jinja_need_int(struct run *run, struct value value);
double jinja_need_real(struct run *run, struct value value);
struct text jinja_need_text(struct run *run, struct value value);
struct dict *jinja_need_dict(struct run *run, struct value value);

/* access.c: `subject.name`, `subject[key]` and `subject[start:stop:step]` */

struct value jinja_attribute(struct run *run, struct value subject, struct text name);
struct value jinja_item(struct run *run, struct value subject, struct value key);
struct value jinja_slice(struct run *run, struct value subject, struct value start,
                         struct value stop, struct value step);
void jinja_set_attribute(struct run *run, struct value subject, struct value name,
                         struct value value);

/* compare.c and arithmetic.c */

enum operation {
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_GREATER,
    OP_GREATER_EQUAL,
    OP_IN,
    OP_NOT_IN,
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_CONCAT,
};

bool jinja_equal(struct run *run, struct value a, struct value b);
/* `op` is at most OP_NOT_IN. */
bool jinja_compare(struct run *run, enum operation op, struct value a, struct value b);
/* `items` in the order of their `keys`; equal ones keep their order. */
struct list jinja_sort(struct run *run, struct list items, struct list keys, bool descending);
/* `op` is at least OP_ADD. */
struct value jinja_calculate(struct run *run, enum operation op, struct value a, struct value b);

/* number.c */

/* A decimal integer or float as Python's int() and float() read it; absent if it is neither. */
struct value jinja_parse_number(struct run *run, struct text text);
/* Python's int() of a number. */
struct value jinja_truncate(struct run *run, struct value number);
/* Appends Python's repr of an int or a float. */
void jinja_print_number(struct run *run, struct text *out, struct value number);

/* print.c, tojson.c and format.c */

/* Python's str(). */
struct text jinja_str(struct run *run, struct value value);
/* The str() of each item, with `separator` between them. */
struct text jinja_join(struct run *run, struct list items, struct text separator);
/* Appends Python's repr(). */
void jinja_repr(struct run *run, struct text *out, struct value value);
/* The str() of `value` with HTML's five characters escaped, unless it is safe already. */
struct value jinja_escape(struct run *run, struct value value);
/* Writes into `escape` what stands for `code`, or returns false if it stands for itself. */
enum { ESCAPE_SIZE = 16 };
typedef bool escaper(int32_t code, char escape[ESCAPE_SIZE]);
void jinja_append_escaped(struct run *run, struct text *out, struct text text, escaper *escape);
/* `format % values` */
struct text jinja_percent_format(struct run *run, struct text format, struct value values);
