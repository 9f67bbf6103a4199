/* value.name and value[key], with the methods of lists, dicts and loops. */
#include "chat/jinja/builtin.h"

/* Methods. Those that change a list are beyond transformers, but some templates count on them. */

static struct value dict_get(const struct invocation *call) {
    const struct value *found =
        dict_find(call->jinja, call->self.list, call_argument(call, 0, "key"));
    return found ? *found : call->positional.count > 1 ? call->positional.items[1] : NONE;
}

static struct value dict_items(const struct invocation *call) {
    return dict_pairs(call->jinja, call->self.list);
}

static struct value dict_keys_or_values(const struct invocation *call) {
    struct value all = {.kind = VALUE_LIST, .list = call->self.list};
    return value_slice(call->jinja, all, int_value(call->variant), NONE, int_value(2));
}

static struct value copy(const struct invocation *call) {
    return container_of(call->jinja, call->self.kind, *call->self.list);
}

static struct value list_append(const struct invocation *call) {
    list_add(call->jinja, call->self.list, call_argument(call, 0, "object"));
    return NONE;
}

static struct value list_pop(const struct invocation *call) {
    struct list old = *call->self.list;
    int64_t index =
        call->positional.count ? value_integer(call->jinja, *call->positional.items) : -1;
    uint64_t at = (uint64_t)index + (index < 0 ? old.count : 0);
    if (at >= old.count)
        jinja_fail(call->jinja, "there is no such item to pop");
    /* The storage may be shared, so it stays as it is. */
    *call->self.list = list_of(old.items, at);
    list_extend(call->jinja, call->self.list, list_of(old.items + at + 1, old.count - at - 1));
    return old.items[at];
}

static struct value list_search(const struct invocation *call) {
    struct list items = *call->self.list;
    int64_t count = 0;
    for (size_t i = 0; i < items.count; i++) {
        count += value_equals(call->jinja, items.items[i], call_argument(call, 0, "value"));
        if (count && call->variant)
            return int_value((int64_t)i);
    }
    if (call->variant)
        jinja_fail(call->jinja, "the item is not in the list");
    return int_value(count);
}

static struct value loop_cycle(const struct invocation *call) {
    return call_argument(call, call->self.loop->index % max_size(call->positional.count, 1), "");
}

static const struct builtin dict_methods[] = {{"copy", copy, 0},
                                              {"get", dict_get, 0},
                                              {"items", dict_items, 0},
                                              {"keys", dict_keys_or_values, 0},
                                              {"values", dict_keys_or_values, 1},
                                              {0}};
static const struct builtin list_methods[] = {
    {"append", list_append, 0},   {"copy", copy, 0},    {"count", list_search, false},
    {"index", list_search, true}, {"pop", list_pop, 0}, {0}};
static const struct builtin loop_methods[] = {{"cycle", loop_cycle, 0}, {0}};

static const struct builtin *method_find(struct value self, struct text name) {
    static const struct builtin *const tables[VALUE_BUILTIN + 1] = {[VALUE_STRING] = string_methods,
                                                                    [VALUE_LIST] = list_methods,
                                                                    [VALUE_TUPLE] = list_methods,
                                                                    [VALUE_DICT] = dict_methods,
                                                                    [VALUE_LOOP] = loop_methods};
    return tables[self.kind] ? builtin_find(tables[self.kind], name) : NULL;
}

/* Lookup */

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
        return (struct value){.kind = VALUE_BUILTIN, .bound = {method, self}};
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
