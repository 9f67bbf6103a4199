/* Finding builtins, and the global functions, the tests and the methods of containers. */
#include "chat/jinja/builtin.h"

#include <time.h>

enum { MAX_RANGE = 100000 }; /* as in Jinja's sandbox */

const struct builtin *builtin_find(const struct builtin *table, struct text name) {
    for (; name.size && table->name; table++)
        if (*table->name == *name.data && text_is(name, table->name))
            return table;
    return NULL;
}

const struct builtin *builtin_require(struct jinja *jinja, const struct builtin *table,
                                      struct text name) {
    const struct builtin *builtin = builtin_find(table, name);
    if (!builtin)
        jinja_fail(jinja, "there is no %s '%.*s'", table == jinja_tests ? "test" : "filter",
                   SHOWN(name));
    return builtin;
}

const struct builtin *method_find(struct value self, struct text name) {
    static const struct builtin *const tables[VALUE_BUILTIN + 1] = {[VALUE_STRING] = string_methods,
                                                                    [VALUE_LIST] = list_methods,
                                                                    [VALUE_TUPLE] = list_methods,
                                                                    [VALUE_DICT] = dict_methods,
                                                                    [VALUE_LOOP] = loop_methods};
    return tables[self.kind] ? builtin_find(tables[self.kind], name) : NULL;
}

struct value call_argument(const struct call *call, size_t index, const char *name) {
    if (index < call->positional.count)
        return call->positional.items[index];
    const struct value *found = dict_find(call->jinja, &call->keywords, string_value(name));
    return found ? *found : UNDEFINED;
}

/* Methods. Those that change a list are beyond transformers, but some templates count on them. */

static struct value dict_get(const struct call *call) {
    const struct value *found =
        dict_find(call->jinja, call->self.list, call_argument(call, 0, "key"));
    return found ? *found : call->positional.count > 1 ? call->positional.items[1] : NONE;
}

static struct value dict_items(const struct call *call) {
    return dict_pairs(call->jinja, call->self.list);
}

static struct value dict_keys_or_values(const struct call *call) {
    struct value all = {VALUE_LIST, .list = call->self.list};
    return value_slice(call->jinja, all, int_value(call->variant), NONE, int_value(2));
}

static struct value copy(const struct call *call) {
    return container_of(call->jinja, call->self.kind, *call->self.list);
}

static struct value list_append(const struct call *call) {
    list_add(call->jinja, call->self.list, call_argument(call, 0, "object"));
    return NONE;
}

static struct value list_pop(const struct call *call) {
    struct list old = *call->self.list;
    int64_t index =
        call->positional.count ? value_integer(call->jinja, *call->positional.items) : -1;
    uint64_t at = (uint64_t)index + (index < 0 ? old.count : 0);
    if (at >= old.count)
        jinja_fail(call->jinja, "there is no such item to pop");
    /* The storage may be shared, so it stays as it is. */
    *call->self.list = (struct list){old.items, .count = at};
    list_extend(call->jinja, call->self.list,
                (struct list){old.items + at + 1, .count = old.count - at - 1});
    return old.items[at];
}

static struct value list_search(const struct call *call) {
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

static struct value loop_cycle(const struct call *call) {
    return call_argument(call, call->self.loop->index % max_size(call->positional.count, 1), "");
}

const struct builtin dict_methods[] = {{"copy", copy, 0},
                                       {"get", dict_get, 0},
                                       {"items", dict_items, 0},
                                       {"keys", dict_keys_or_values, 0},
                                       {"values", dict_keys_or_values, 1},
                                       {0}};
const struct builtin list_methods[] = {{"append", list_append, 0},    {"copy", copy, 0},
                                       {"count", list_search, false}, {"index", list_search, true},
                                       {"pop", list_pop, 0},          {0}};
const struct builtin loop_methods[] = {{"cycle", loop_cycle, 0}, {0}};

/* Functions */

static struct value make_mapping(const struct call *call) {
    struct jinja *jinja = call->jinja;
    struct value result = container_new(jinja, (enum value_kind)call->variant);
    struct value from = call_argument(call, 0, "");
    struct list pairs =
        value_items(jinja, from.kind == VALUE_DICT ? dict_pairs(jinja, from.list) : from);
    for (size_t i = 0; i < pairs.count; i++)
        dict_set(jinja, result.list, value_item(jinja, pairs.items[i], int_value(0)),
                 value_item(jinja, pairs.items[i], int_value(1)));
    for (size_t i = 0; i < call->keywords.count; i += 2)
        dict_set(jinja, result.list, call->keywords.items[i], call->keywords.items[i + 1]);
    return result;
}

static struct value range(const struct call *call) {
    struct jinja *jinja = call->jinja;
    size_t count = call->positional.count;
    int64_t at = count > 1 ? value_integer(jinja, call->positional.items[0]) : 0;
    int64_t stop = value_integer(jinja, call_argument(call, count > 1, "stop"));
    int64_t step = count > 2 ? value_integer(jinja, call->positional.items[2]) : 1;
    if (!step)
        jinja_fail(jinja, "a range's step cannot be zero");
    struct value numbers = container_new(jinja, VALUE_LIST);
    while (step > 0 ? at < stop : at > stop) {
        if (numbers.list->count == MAX_RANGE)
            jinja_fail(jinja, "a range passes the limit of %d numbers", MAX_RANGE);
        list_add(jinja, numbers.list, int_value(at));
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return numbers;
}

static struct value raise_exception(const struct call *call) {
    struct text message = value_str(call->jinja, call_argument(call, 0, "message"));
    jinja_fail(call->jinja, "'%.*s'", SHOWN(message));
}

static struct value strftime_now(const struct call *call) {
    enum { ROOM = 256 };
    struct text format = value_text(call->jinja, call_argument(call, 0, "format"));
    char *bytes = jinja_alloc(call->jinja, ROOM);
    time_t now = time(NULL);
    struct tm parts;
    size_t size =
        strftime(bytes, ROOM, text_terminated(call->jinja, format), localtime_r(&now, &parts));
    return text_value((struct text){bytes, .size = size});
}

const struct builtin jinja_functions[] = {
    {"dict", make_mapping, VALUE_DICT},      {"namespace", make_mapping, VALUE_NAMESPACE},
    {"raise_exception", raise_exception, 0}, {"range", range, 0},
    {"strftime_now", strftime_now, 0},       {0}};

/* Tests */

#define KIND(name) (1 << VALUE_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT))

static struct value is_of_kind(const struct call *call) {
    return bool_value(call->variant >> call->self.kind & 1);
}

static struct value is_boolean(const struct call *call) {
    return bool_value(call->self.kind == VALUE_BOOL && call->self.integer == call->variant);
}

static struct value compares(const struct call *call) {
    return value_operate(call->jinja, (enum operation)call->variant, call->self,
                         call_argument(call, 0, "other"));
}

static struct value is_same(const struct call *call) {
    struct value other = call_argument(call, 0, "other");
    return bool_value(call->self.kind == other.kind &&
                      value_equals(call->jinja, call->self, other));
}

static struct value leaves_remainder(const struct call *call) {
    struct value divisor = call->positional.count ? *call->positional.items : int_value(2);
    struct value remainder = value_operate(call->jinja, OP_REMAINDER, call->self, divisor);
    return bool_value(value_equals(call->jinja, remainder, int_value(call->variant)));
}

const struct builtin jinja_tests[] = {
    {"!=", compares, OP_UNEQUAL},
    {"<", compares, OP_LESS},
    {"<=", compares, OP_AT_MOST},
    {"==", compares, OP_EQUAL},
    {">", compares, OP_GREATER},
    {">=", compares, OP_AT_LEAST},
    {"boolean", is_of_kind, KIND(BOOL)},
    {"callable", is_of_kind, KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN)},
    {"defined", is_of_kind, ~KIND(UNDEFINED)},
    {"divisibleby", leaves_remainder, 0},
    {"eq", compares, OP_EQUAL},
    {"equalto", compares, OP_EQUAL},
    {"even", leaves_remainder, 0},
    {"false", is_boolean, false},
    {"float", is_of_kind, KIND(FLOAT)},
    {"ge", compares, OP_AT_LEAST},
    {"greaterthan", compares, OP_GREATER},
    {"gt", compares, OP_GREATER},
    {"in", compares, OP_IN},
    {"integer", is_of_kind, KIND(INT)},
    {"iterable", is_of_kind, SEQUENCES},
    {"le", compares, OP_AT_MOST},
    {"lessthan", compares, OP_LESS},
    {"lower", string_is_all, ALL_LOWER},
    {"lt", compares, OP_LESS},
    {"mapping", is_of_kind, KIND(DICT)},
    {"ne", compares, OP_UNEQUAL},
    {"none", is_of_kind, KIND(NONE)},
    {"number", is_of_kind, KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"odd", leaves_remainder, 1},
    {"sameas", is_same, 0},
    {"sequence", is_of_kind, SEQUENCES},
    {"string", is_of_kind, KIND(STRING)},
    {"true", is_boolean, true},
    {"undefined", is_of_kind, KIND(UNDEFINED)},
    {"upper", string_is_all, ALL_UPPER},
    {0}};
