/* Filters, tests, methods and global functions. Each is a row in the table of the file that holds
 * its code; a table ends with a zeroed row. */
#pragma once

#include "lib/text/jinja/value.h"

enum { MAX_PARAMS = 4 };

struct args {
    struct list positional;
    struct dict named;
};

struct call {
    struct value self;            /* what is filtered or tested, or whose method this is */
    struct value arg[MAX_PARAMS]; /* in the order of `params`; absent where left out */
    const struct args *args;      /* as they were written */
    int variant;
};

struct builtin {
    const char *name;
    struct value (*function)(struct run *run, const struct call *call);
    const char *params[MAX_PARAMS]; /* "" for one that cannot be given by name */
    int required;                   /* how many of `params` */
    bool variadic;                  /* takes any arguments, and reads `args` */
    bool keeps_safe;                /* gives a safe string for a safe string */
    int variant;                    /* tells apart the rows that share a function */
};

extern const struct builtin jinja_scalar_filters[], jinja_sequence_filters[], jinja_tests[],
    jinja_functions[], jinja_string_methods[];

/* NULL if there is none of that name. */
const struct builtin *jinja_find_builtin(const struct builtin *table, struct text name);
const struct builtin *jinja_find_filter(struct text name);
/* Like those, but they fail in place of NULL. */
const struct builtin *jinja_need_filter(struct run *run, struct text name);
const struct builtin *jinja_need_test(struct run *run, struct text name);
/* The method bound to `self`; absent if Python's type has no attribute of that name. */
struct value jinja_find_method(struct run *run, struct value self, struct text name);

struct value jinja_bind(struct run *run, const struct builtin *method, struct value self);
struct value jinja_call_builtin(struct run *run, const struct builtin *builtin, struct value self,
                                const struct args *args);

/* Code that several tables use. */

struct value jinja_tojson(struct run *run, const struct call *call);
struct value jinja_brace_format(struct run *run, const struct call *call);
/* These take the str() of `self`. The variants are an `enum letter_case` and an `enum side`. */
struct value jinja_call_change_case(struct run *run, const struct call *call);
struct value jinja_call_has_case(struct run *run, const struct call *call);
struct value jinja_call_strip(struct run *run, const struct call *call);
struct list jinja_split_lines(struct run *run, struct text text, bool keep_ends);
/* A string as it is; for a number, so many spaces. */
struct text jinja_indentation(struct run *run, struct value width);
