/* Values, which behave as Python's do. */
#ifndef QUERN_CHAT_JINJA_VALUE_H
#define QUERN_CHAT_JINJA_VALUE_H

#include "chat/jinja/text.h"

enum value_kind {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_BUILTIN
};

/* A dict and a namespace hold keys and values in turn. Storage with no spare capacity may be
 * shared with another list. */
struct list {
    struct value *items;
    size_t count, capacity;
};

struct loop {
    struct list items;
    size_t index;
};

struct value {
    enum value_kind kind;
    bool is_safe; /* a string that escapes for HTML whatever is added to it */
    bool is_lazy; /* a list that stands for a generator, which is true even if empty */
    union {
        struct {
            union {
                int64_t integer; /* a bool's too */
                double real;
            };
            const char *spelling; /* of a number from JSON, which prints so; or NULL */
        };
        struct text text; /* a string, or the name of what is undefined */
        struct list *list;
        struct loop *loop;
        struct {
            const struct jinja_node *definition;
            struct scope *scope;
        } macro;
        struct {
            const struct builtin *builtin;
            const struct value *self;
        } bound;
    };
};

#define UNDEFINED ((struct value){.kind = VALUE_UNDEFINED})
#define NONE ((struct value){.kind = VALUE_NONE})

static inline struct value bool_value(bool truth) {
    return (struct value){.kind = VALUE_BOOL, .integer = truth};
}

static inline struct value int_value(int64_t integer) {
    return (struct value){.kind = VALUE_INT, .integer = integer};
}

static inline struct value float_value(double real) {
    return (struct value){.kind = VALUE_FLOAT, .real = real};
}

static inline struct value text_value(struct text text) {
    return (struct value){.kind = VALUE_STRING, .text = text};
}

static inline struct value string_value(const char *string) {
    return text_value(text_of(string));
}

/* A list that borrows its items. */
static inline struct list list_of(struct value *items, size_t count) {
    return (struct list){.items = items, .count = count};
}

static inline bool value_is_string(struct value value, const char *string) {
    return value.kind == VALUE_STRING && text_is(value.text, string);
}

/* Neither undefined nor none. */
static inline bool value_is_given(struct value value) {
    return value.kind > VALUE_NONE;
}

static inline bool value_is_integer(struct value value) {
    return value.kind == VALUE_BOOL || value.kind == VALUE_INT;
}

static inline bool value_is_number(struct value value) {
    return value_is_integer(value) || value.kind == VALUE_FLOAT;
}

static inline bool value_is_array(struct value value) {
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

bool value_truth(struct value value);
bool value_equals(struct jinja *jinja, struct value a, struct value b);
bool value_less(struct jinja *jinja, struct value a, struct value b);
bool value_contains(struct jinja *jinja, struct value whole, struct value part);
size_t value_length(struct jinja *jinja, struct value value);
/* What a loop over it visits. */
struct list value_items(struct jinja *jinja, struct value value);

/* These fail for a value of another kind. */
_Noreturn void value_refuse(struct jinja *jinja, struct value value, const char *wanted);
int64_t value_integer(struct jinja *jinja, struct value value);
double value_real(struct jinja *jinja, struct value value);
struct text value_text(struct jinja *jinja, struct value value);

/* An empty list, tuple, dict or namespace. */
struct value container_new(struct jinja *jinja, enum value_kind kind);
struct value container_of(struct jinja *jinja, enum value_kind kind, struct list items);
/* Shares no list or dict with the original, which must come from JSON and outlive it. */
struct value value_copy(struct jinja *jinja, struct value value);
void list_add(struct jinja *jinja, struct list *list, struct value item);
void list_extend(struct jinja *jinja, struct list *list, struct list more);
/* The value at that key, or NULL. */
struct value *dict_find(struct jinja *jinja, const struct list *dict, struct value key);
void dict_set(struct jinja *jinja, struct list *dict, struct value key, struct value value);
/* A list of (key, value). */
struct value dict_pairs(struct jinja *jinja, const struct list *dict);

/* print.c */

struct json_style {
    bool only_ascii, sort_keys;
    const struct text *indent; /* NULL for one line */
    struct text comma, colon;
};

/* Python's str, repr and json.dumps. A NULL style is the default. */
struct text value_str(struct jinja *jinja, struct value value);
struct text value_repr(struct jinja *jinja, struct value value);
struct text value_to_json(struct jinja *jinja, struct value value, const struct json_style *style);
/* None of it is markup. Undefined, with the cause in `error`, unless it is an object or array. */
struct value value_from_json(struct jinja *jinja, struct slice json, quern_error *error);

/* operators.c */

enum operation {
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_GREATER,
    OP_AT_LEAST,
    OP_IN,
    OP_ADD,
    OP_SUBTRACT,
    OP_JOIN,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_REMAINDER,
    OP_POWER
};

struct value value_operate(struct jinja *jinja, enum operation operation, struct value a,
                           struct value b);
/* attributes.c: value.name and value[key]. Each falls back on the other. */
struct value value_attribute(struct jinja *jinja, struct value value, struct text name);
struct value value_item(struct jinja *jinja, struct value value, struct value key);

/* sequences.c */
struct value value_slice(struct jinja *jinja, struct value value, struct value start,
                         struct value stop, struct value step);
/* A stable sort of `items` by `keys`, into a new list. */
struct value value_sort(struct jinja *jinja, struct list items, struct list keys, bool reverse);

#endif
