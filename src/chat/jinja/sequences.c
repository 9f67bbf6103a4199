/* Slicing and sorting. */
#include "chat/jinja/value.h"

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
            *result.list = list_of(value.list->items + from, (size_t)(to - from));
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
