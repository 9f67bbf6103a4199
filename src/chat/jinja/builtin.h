/* The filters, tests, functions and methods that templates call. */
#ifndef QUERN_CHAT_JINJA_BUILTIN_H
#define QUERN_CHAT_JINJA_BUILTIN_H

#include "chat/jinja/value.h"

/* The storage of the lists lasts only as long as the call. */
struct invocation {
    struct jinja *jinja;
    struct value self; /* what is filtered or tested, or whose method it is */
    struct list positional, keywords;
    int variant;
};

typedef struct value builtin_function(const struct invocation *call);

/* A table ends with {0}. */
struct builtin {
    const char *name;
    builtin_function *function;
    int variant; /* tells apart the names that share a function */
};

extern const struct builtin jinja_filters[], jinja_tests[], jinja_functions[], string_methods[];

/* NULL if there is none. */
const struct builtin *builtin_find(const struct builtin *table, struct text name);
/* Fails unless that table of filters or tests has the name. */
const struct builtin *builtin_require(struct jinja *jinja, const struct builtin *table,
                                      struct text name);

static inline struct value builtin_call(const struct builtin *builtin, struct invocation call) {
    call.variant = builtin->variant;
    return builtin->function(&call);
}

/* By its position or its name. Undefined if it was left out. */
struct value call_argument(const struct invocation *call, size_t index, const char *name);

/* Methods of strings that are filters too, and so take any value as its str. */
builtin_function string_strip, string_in_case, string_replace, string_is_all;
enum character_class { ALL_LOWER, ALL_UPPER, ALL_SPACE, ALL_DIGITS, ALL_LETTERS, ALL_ALPHANUMERIC };

/* format.c: str.format, and `%` with a tuple or one value. */
builtin_function string_format;
struct text format_percent(struct jinja *jinja, struct text format, struct value arguments);

#endif
