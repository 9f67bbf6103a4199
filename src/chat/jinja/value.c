#include "chat/jinja/value.h"

void value_refuse(struct jinja *jinja, struct value value, const char *wanted) {
    static const char *const names[] = {"an undefined value",
                                        "none",
                                        "a boolean",
                                        "an integer",
                                        "a float",
                                        "a string",
                                        "a list",
                                        "a tuple",
                                        "a mapping",
                                        "a namespace",
                                        "a loop",
                                        "a macro",
                                        "a function"};
    if (value.kind == VALUE_UNDEFINED && value.text.size)
        jinja_fail(jinja, "'%.*s' is undefined", SHOWN(value.text));
    jinja_fail(jinja, "expected %s, not %s", wanted, names[value.kind]);
}

int64_t value_integer(struct jinja *jinja, struct value value) {
    if (!value_is_integer(value))
        value_refuse(jinja, value, "an integer");
    return value.integer;
}

double value_real(struct jinja *jinja, struct value value) {
    if (!value_is_number(value))
        value_refuse(jinja, value, "a number");
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}

struct text value_text(struct jinja *jinja, struct value value) {
    if (value.kind != VALUE_STRING)
        value_refuse(jinja, value, "a string");
    return value.text;
}

/* Containers */

struct value container_new(struct jinja *jinja, enum value_kind kind) {
    return (struct value){.kind = kind, .list = jinja_alloc(jinja, sizeof(struct list))};
}

struct value container_of(struct jinja *jinja, enum value_kind kind, struct list items) {
    struct value container = container_new(jinja, kind);
    list_extend(jinja, container.list, items);
    return container;
}

struct value value_copy(struct jinja *jinja, struct value value) {
    if (value.kind == VALUE_STRING)
        value.text.writer = NULL; /* which may belong to another jinja */
    if (value.kind != VALUE_LIST && value.kind != VALUE_DICT)
        return value;
    value = container_of(jinja, value.kind, *value.list);
    for (size_t i = 0; i < value.list->count; i++)
        value.list->items[i] = value_copy(jinja, value.list->items[i]);
    return value;
}

void list_extend(struct jinja *jinja, struct list *list, struct list more) {
    if (!more.count)
        return;
    if (list->count + more.count > list->capacity) {
        struct list old = *list;
        size_t capacity = max_size(old.count + more.count, 2 * old.count + 2);
        *list = (struct list){jinja_alloc(jinja, capacity * sizeof *old.items), 0, capacity};
        list_extend(jinja, list, old);
    }
    memcpy(list->items + list->count, more.items, more.count * sizeof *more.items);
    list->count += more.count;
}

void list_add(struct jinja *jinja, struct list *list, struct value item) {
    list_extend(jinja, list, list_of(&item, 1));
}

struct value *dict_find(struct jinja *jinja, const struct list *dict, struct value key) {
    jinja_spend(jinja, dict->count / 8);
    for (size_t i = 0; i < dict->count; i += 2) {
        const struct value *other = &dict->items[i];
        bool differs = key.kind == VALUE_STRING &&
                       (other->kind != VALUE_STRING || other->text.size != key.text.size);
        if (!differs && value_equals(jinja, *other, key))
            return &dict->items[i + 1];
    }
    return NULL;
}

void dict_set(struct jinja *jinja, struct list *dict, struct value key, struct value value) {
    struct value *place = dict_find(jinja, dict, key);
    if (place)
        *place = value;
    else
        list_extend(jinja, dict, list_of((struct value[]){key, value}, 2));
}

struct value dict_pairs(struct jinja *jinja, const struct list *dict) {
    struct value pairs = container_new(jinja, VALUE_LIST);
    for (size_t i = 0; i < dict->count; i += 2)
        list_add(jinja, pairs.list, container_of(jinja, VALUE_TUPLE, list_of(dict->items + i, 2)));
    return pairs;
}

struct list value_items(struct jinja *jinja, struct value value) {
    struct list items = {0};
    if (value_is_array(value)) {
        items = list_of(value.list->items, value.list->count);
    } else if (value.kind == VALUE_DICT) {
        for (size_t i = 0; i < value.list->count; i += 2)
            list_add(jinja, &items, value.list->items[i]);
    } else if (value.kind == VALUE_STRING) {
        for (size_t at = 0, end; at < value.text.size; at = end) {
            end = at + text_character(value.text, at).size;
            list_add(jinja, &items, text_value(text_range(value.text, at, end)));
        }
    } else if (value.kind != VALUE_UNDEFINED) {
        value_refuse(jinja, value, "a sequence");
    }
    jinja_spend(jinja, items.count);
    return items;
}

size_t value_length(struct jinja *jinja, struct value value) {
    if (value.kind == VALUE_STRING)
        return text_length(jinja, value.text);
    if (value.kind == VALUE_DICT)
        return value.list->count / 2;
    return value_is_array(value) ? value.list->count : value_items(jinja, value).count;
}

/* Comparison */

bool value_truth(struct value value) {
    if (value_is_number(value))
        return value.kind == VALUE_FLOAT ? value.real != 0 : value.integer != 0;
    if (value.kind == VALUE_STRING)
        return value.text.size;
    if (value_is_array(value) || value.kind == VALUE_DICT)
        return value.list->count || value.is_lazy;
    return value_is_given(value);
}

static size_t common_start(struct jinja *jinja, const struct list *a, const struct list *b) {
    size_t count = 0;
    jinja_descend(jinja);
    while (count < a->count && count < b->count &&
           value_equals(jinja, a->items[count], b->items[count]))
        count++;
    jinja_ascend(jinja);
    return count;
}

static bool dicts_equal(struct jinja *jinja, const struct list *a, const struct list *b) {
    bool equal = a->count == b->count;
    jinja_descend(jinja);
    for (size_t i = 0; equal && i < a->count; i += 2) {
        const struct value *other = dict_find(jinja, b, a->items[i]);
        equal = other && value_equals(jinja, a->items[i + 1], *other);
    }
    jinja_ascend(jinja);
    return equal;
}

static int compare_texts(struct jinja *jinja, struct text a, struct text b) {
    size_t size = min_size(a.size, b.size);
    jinja_spend(jinja, size / 128);
    int order = memcmp(a.data, b.data, size);
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

bool value_equals(struct jinja *jinja, struct value a, struct value b) {
    jinja_spend(jinja, 1);
    if (value_is_integer(a) && value_is_integer(b))
        return a.integer == b.integer;
    if (value_is_number(a) && value_is_number(b))
        return value_real(jinja, a) == value_real(jinja, b);
    if (a.kind != b.kind || !value_is_given(a))
        return a.kind == b.kind;
    if (a.kind == VALUE_STRING)
        return a.text.size == b.text.size && compare_texts(jinja, a.text, b.text) == 0;
    if (value_is_array(a))
        return a.list->count == b.list->count &&
               common_start(jinja, a.list, b.list) == a.list->count;
    /* The other kinds are equal only to themselves, and start with a pointer. */
    return a.list == b.list || (a.kind == VALUE_DICT && dicts_equal(jinja, a.list, b.list));
}

bool value_less(struct jinja *jinja, struct value a, struct value b) {
    jinja_spend(jinja, 1);
    if (value_is_integer(a) && value_is_integer(b))
        return a.integer < b.integer;
    if (a.kind == VALUE_STRING)
        return compare_texts(jinja, a.text, value_text(jinja, b)) < 0;
    if (!value_is_array(a) || a.kind != b.kind)
        return value_real(jinja, a) < value_real(jinja, b);
    size_t at = common_start(jinja, a.list, b.list);
    jinja_descend(jinja);
    bool less = at < b.list->count &&
                (at == a.list->count || value_less(jinja, a.list->items[at], b.list->items[at]));
    jinja_ascend(jinja);
    return less;
}

bool value_contains(struct jinja *jinja, struct value whole, struct value part) {
    if (whole.kind == VALUE_STRING)
        return text_find(jinja, whole.text, value_text(jinja, part), 0) != NOT_FOUND &&
               !text_is_opaque(jinja, whole.text);
    if (whole.kind == VALUE_DICT)
        return dict_find(jinja, whole.list, part) != NULL;
    struct list items = value_items(jinja, whole);
    for (size_t i = 0; i < items.count; i++)
        if (value_equals(jinja, items.items[i], part))
            return true;
    return false;
}
