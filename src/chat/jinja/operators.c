#include "chat/jinja/builtin.h"

#include <math.h>

/* Arithmetic */

static struct value operate_on_integers(struct jinja *jinja, enum operation operation, int64_t a,
                                        int64_t b) {
    int64_t result = 1;
    bool overflows = false;
    if (operation == OP_ADD) {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (operation == OP_SUBTRACT) {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (operation == OP_MULTIPLY) {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (operation == OP_POWER) {
        for (; b; b /= 2) {
            overflows |= b % 2 && __builtin_mul_overflow(result, a, &result);
            overflows |= b > 1 && __builtin_mul_overflow(a, a, &a);
        }
    } else if (!(overflows = a == INT64_MIN && b == -1)) {
        bool rounds_up = a % b && (a < 0) != (b < 0);
        result = operation == OP_REMAINDER ? a % b + rounds_up * b : a / b - rounds_up;
    }
    if (overflows)
        jinja_fail(jinja, "an integer passes the limit of 64 bits");
    return int_value(result);
}

static struct value operate_on_numbers(struct jinja *jinja, enum operation operation,
                                       struct value left, struct value right) {
    double a = value_real(jinja, left), b = value_real(jinja, right);
    if (operation >= OP_DIVIDE && operation <= OP_REMAINDER && b == 0)
        jinja_fail(jinja, "division by zero");
    if (value_is_integer(left) && value_is_integer(right) && operation != OP_DIVIDE &&
        (operation != OP_POWER || b >= 0))
        return operate_on_integers(jinja, operation, left.integer, right.integer);
    switch (operation) {
    case OP_ADD:
        return float_value(a + b);
    case OP_SUBTRACT:
        return float_value(a - b);
    case OP_MULTIPLY:
        return float_value(a * b);
    case OP_DIVIDE:
        return float_value(a / b);
    case OP_FLOOR_DIVIDE:
        return float_value(floor(a / b));
    case OP_REMAINDER:
        a = fmod(a, b);
        return float_value(a != 0 && (a < 0) != (b < 0) ? a + b : a);
    default:
        return float_value(pow(a, b));
    }
}

static struct value add(struct jinja *jinja, struct value a, struct value b) {
    if (a.kind == VALUE_STRING) {
        struct text left = a.text, right = value_text(jinja, b);
        if (a.is_safe != b.is_safe) {
            struct text *unsafe = a.is_safe ? &right : &left;
            *unsafe = text_escape_html(jinja, *unsafe);
        }
        return (struct value){VALUE_STRING, a.is_safe || b.is_safe,
                              .text = text_join(jinja, left, right)};
    }
    if (!value_is_array(a))
        return operate_on_numbers(jinja, OP_ADD, a, b);
    if (b.kind != a.kind)
        value_refuse(jinja, b, a.kind == VALUE_LIST ? "a list" : "a tuple");
    /* The sum takes over the spare capacity, so that `all = all + [item]` is linear. */
    struct value sum = container_new(jinja, a.kind);
    *sum.list = *a.list;
    a.list->capacity = 0;
    list_extend(jinja, sum.list, *b.list);
    return sum;
}

static struct value multiply(struct jinja *jinja, struct value a, struct value b) {
    if (value_is_number(a))
        return value_is_number(b) ? operate_on_numbers(jinja, OP_MULTIPLY, a, b)
                                  : multiply(jinja, b, a);
    if (a.kind != VALUE_STRING && !value_is_array(a))
        value_refuse(jinja, a, "a number");
    struct value result = a.kind == VALUE_STRING ? string_value("") : container_new(jinja, a.kind);
    for (int64_t left = value_integer(jinja, b); left > 0; left--) {
        jinja_spend(jinja, 1);
        if (a.kind == VALUE_STRING)
            result.text = text_join(jinja, result.text, a.text);
        else
            list_extend(jinja, result.list, *a.list);
        if (!value_truth(result))
            break;
    }
    return result;
}

struct value value_operate(struct jinja *jinja, enum operation operation, struct value a,
                           struct value b) {
    switch (operation) {
    case OP_EQUAL:
    case OP_UNEQUAL:
        return bool_value(value_equals(jinja, a, b) == (operation == OP_EQUAL));
    case OP_LESS:
    case OP_AT_LEAST:
        return bool_value(value_less(jinja, a, b) == (operation == OP_LESS));
    case OP_GREATER:
    case OP_AT_MOST:
        return bool_value(value_less(jinja, b, a) == (operation == OP_GREATER));
    case OP_IN:
        return bool_value(value_contains(jinja, b, a));
    case OP_ADD:
        return add(jinja, a, b);
    case OP_JOIN:
        return text_value(text_join(jinja, value_str(jinja, a), value_str(jinja, b)));
    case OP_MULTIPLY:
        return multiply(jinja, a, b);
    default:
        if (operation == OP_REMAINDER && a.kind == VALUE_STRING)
            return text_value(format_percent(jinja, a.text, b));
        return operate_on_numbers(jinja, operation, a, b);
    }
}

/* Parts of a value */

static struct value loop_attribute(const struct loop *loop, struct text name) {
    static const char *const names[] = {"index0", "index", "revindex", "revindex0",
                                        "length", "depth", "depth0"};
    size_t index = loop->index, count = loop->items.count;
    const size_t numbers[] = {index, index + 1, count - index, count - index - 1, count, 1, 0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_is(name, names[i]))
            return int_value((int64_t)numbers[i]);
    if (text_is(name, "first") || text_is(name, "last"))
        return bool_value(index == (text_is(name, "first") ? 0 : count - 1));
    size_t other = text_is(name, "previtem")   ? index - 1
                   : text_is(name, "nextitem") ? index + 1
                                               : count;
    return other < count ? loop->items.items[other] : (struct value){.text = name};
}

struct value value_attribute(struct jinja *jinja, struct value value, struct text name) {
    if (value.kind == VALUE_UNDEFINED)
        value_refuse(jinja, value, "a mapping");
    const struct builtin *method = method_find(value, name);
    if (method) {
        struct value *self = jinja_alloc(jinja, sizeof *self);
        *self = value;
        return (struct value){VALUE_BUILTIN, .bound = {method, self}};
    }
    if (value.kind == VALUE_LOOP)
        return loop_attribute(value.loop, name);
    bool has_keys = value.kind == VALUE_DICT || value.kind == VALUE_NAMESPACE;
    const struct value *found = has_keys ? dict_find(jinja, value.list, text_value(name)) : NULL;
    return found ? *found : (struct value){.text = name};
}

struct value value_item(struct jinja *jinja, struct value value, struct value key) {
    if (value.kind == VALUE_UNDEFINED)
        value_refuse(jinja, value, "a mapping or a list");
    const struct value *found = value.kind == VALUE_DICT ? dict_find(jinja, value.list, key) : NULL;
    if (found)
        return *found;
    if (key.kind == VALUE_STRING)
        return value_attribute(jinja, value, key.text);
    if (!value_is_integer(key) || (!value_is_array(value) && value.kind != VALUE_STRING))
        return UNDEFINED;
    size_t length = value_length(jinja, value);
    uint64_t index = (uint64_t)key.integer + (key.integer < 0 ? length : 0);
    if (index >= length)
        return UNDEFINED;
    if (value_is_array(value))
        return value.list->items[index];
    size_t at = text_offset(jinja, value.text, index);
    return text_value(text_range(value.text, at, at + text_character(value.text, at).size));
}

static int64_t slice_bound(struct jinja *jinja, struct value bound, int64_t length, bool backwards,
                           bool is_high) {
    int64_t low = -(int64_t)backwards, high = length - backwards;
    if (bound.kind == VALUE_NONE)
        return is_high ? high : low;
    int64_t index = value_integer(jinja, bound);
    index += index < 0 ? length : 0;
    return index < low ? low : index > high ? high : index;
}

struct value value_slice(struct jinja *jinja, struct value value, struct value start,
                         struct value stop, struct value step) {
    bool is_string = value.kind == VALUE_STRING;
    if (!is_string && !value_is_array(value))
        value_refuse(jinja, value, "a string or a list");
    int64_t stride = step.kind == VALUE_NONE ? 1 : value_integer(jinja, step);
    if (!stride)
        jinja_fail(jinja, "a slice's step cannot be zero");
    int64_t length = (int64_t)value_length(jinja, value);
    int64_t from = slice_bound(jinja, start, length, stride < 0, stride < 0);
    int64_t to = slice_bound(jinja, stop, length, stride<0, stride> 0);
    struct value result = is_string ? string_value("") : container_new(jinja, value.kind);
    if (stride == 1 && from < to) {
        if (is_string)
            result.text = text_range(value.text, text_offset(jinja, value.text, (size_t)from),
                                     text_offset(jinja, value.text, (size_t)to));
        else
            *result.list = (struct list){value.list->items + from, .count = (size_t)(to - from)};
        return result;
    }
    struct list items = value_items(jinja, value);
    while (stride > 0 ? from < to : from > to) {
        if (is_string)
            result.text = text_join(jinja, result.text, items.items[from].text);
        else
            list_add(jinja, result.list, items.items[from]);
        if (__builtin_add_overflow(from, stride, &from))
            break;
    }
    return result;
}

/* Sorting. A failed comparison could not jump out of qsort without a leak. */

struct sorting {
    struct jinja *jinja;
    const struct value *keys;
    bool reverse;
    size_t *spare;
};

static void merge_sort(const struct sorting *sorting, size_t *order, size_t count) {
    if (count < 2)
        return;
    size_t half = count / 2;
    merge_sort(sorting, order, half);
    merge_sort(sorting, order + half, count - half);
    const size_t *first = memcpy(sorting->spare, order, half * sizeof *order);
    for (size_t i = 0, j = half; i < half;) {
        size_t *place = order + i + j - half;
        bool takes_second =
            j < count &&
            value_less(sorting->jinja, sorting->keys[sorting->reverse ? first[i] : order[j]],
                       sorting->keys[sorting->reverse ? order[j] : first[i]]);
        *place = takes_second ? order[j++] : first[i++];
    }
}

struct value value_sort(struct jinja *jinja, struct list items, struct list keys, bool reverse) {
    size_t *order = jinja_alloc(jinja, 2 * items.count * sizeof *order);
    for (size_t i = 0; i < items.count; i++)
        order[i] = i;
    merge_sort(&(struct sorting){jinja, keys.items, reverse, order + items.count}, order,
               items.count);
    struct value sorted = container_new(jinja, VALUE_LIST);
    for (size_t i = 0; i < items.count; i++)
        list_add(jinja, sorted.list, items.items[order[i]]);
    return sorted;
}
