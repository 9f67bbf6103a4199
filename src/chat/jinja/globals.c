/* The global functions, such as range, and the tests, such as `is defined`. */
#include "chat/jinja/builtin.h"
#include "os/clock.h"

enum { MAX_RANGE = 100000 }; /* as in Jinja's sandbox */

/* Functions */

static struct value make_mapping(const struct invocation *call) {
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

static struct value range(const struct invocation *call) {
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

static struct value raise_exception(const struct invocation *call) {
    struct text message = value_str(call->jinja, call_argument(call, 0, "message"));
    jinja_fail(call->jinja, "'%.*s'", SHOWN(message));
}

static struct value strftime_now(const struct invocation *call) {
    enum { ROOM = 256 };
    struct text format = value_text(call->jinja, call_argument(call, 0, "format"));
    char *bytes = jinja_alloc(call->jinja, ROOM);
    struct tm parts;
    size_t size =
        strftime(bytes, ROOM, text_terminated(call->jinja, format), os_local_time(&parts));
    return text_value((struct text){.data = bytes, .size = size});
}

const struct builtin jinja_functions[] = {
    {"dict", make_mapping, VALUE_DICT},      {"namespace", make_mapping, VALUE_NAMESPACE},
    {"raise_exception", raise_exception, 0}, {"range", range, 0},
    {"strftime_now", strftime_now, 0},       {0}};

/* Tests */

#define KIND(name) (1 << VALUE_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT))

static struct value is_of_kind(const struct invocation *call) {
    return bool_value(call->variant >> call->self.kind & 1);
}

static struct value is_boolean(const struct invocation *call) {
    return bool_value(call->self.kind == VALUE_BOOL && call->self.integer == call->variant);
}

static struct value compares(const struct invocation *call) {
    return value_operate(call->jinja, (enum operation)call->variant, call->self,
                         call_argument(call, 0, "other"));
}

static struct value is_same(const struct invocation *call) {
    struct value other = call_argument(call, 0, "other");
    return bool_value(call->self.kind == other.kind &&
                      value_equals(call->jinja, call->self, other));
}

static struct value leaves_remainder(const struct invocation *call) {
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
