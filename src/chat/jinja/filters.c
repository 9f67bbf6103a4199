#include "chat/jinja/builtin.h"

#include <math.h>

/* Single values */

static struct value or_default(const struct invocation *call) {
    bool lacks = value_truth(call_argument(call, 1, "boolean"))
                     ? !value_truth(call->self)
                     : call->self.kind == VALUE_UNDEFINED;
    if (!lacks)
        return call->self;
    return call->positional.count || call->keywords.count ? call_argument(call, 0, "default_value")
                                                          : string_value("");
}

enum { AS_IT_IS, AS_SAFE, ESCAPED };

static struct value to_string(const struct invocation *call) {
    struct text text = value_str(call->jinja, call->self);
    if (call->variant == ESCAPED && !call->self.is_safe)
        text = text_escape_html(call->jinja, text);
    return (struct value){
        .kind = VALUE_STRING, .is_safe = call->variant || call->self.is_safe, .text = text};
}

static struct value to_number(const struct invocation *call) {
    struct value value = call->self, otherwise = call_argument(call, 0, "default");
    bool wants_int = call->variant == VALUE_INT;
    if (value.kind == VALUE_STRING) {
        struct text text = text_strip(call->jinja, value.text, BOTH_SIDES, NULL);
        const char *digits = text_terminated(call->jinja, text);
        char *end;
        value = int_value(strtoll(digits, &end, 10));
        if (*end || !wants_int)
            value = float_value(strtod(digits, &end));
        if (*end || !text.size || strpbrk(digits, "xX"))
            value = NONE;
    }
    if (wants_int && value_is_integer(value))
        return int_value(value.integer);
    if (value.kind == VALUE_UNDEFINED || value_is_number(value)) {
        double real = value_real(call->jinja, value);
        if (!wants_int || fabs(real) < 0x1p63)
            return wants_int ? int_value((int64_t)real) : float_value(real);
    }
    return otherwise.kind != VALUE_UNDEFINED ? otherwise
           : wants_int                       ? int_value(0)
                                             : float_value(0);
}

static struct value absolute(const struct invocation *call) {
    return value_operate(call->jinja, OP_MULTIPLY, call->self,
                         int_value(value_real(call->jinja, call->self) < 0 ? -1 : 1));
}

static struct value round_number(const struct invocation *call) {
    struct jinja *jinja = call->jinja;
    struct value given = call_argument(call, 0, "precision"),
                 how = call_argument(call, 1, "method");
    double real = value_real(jinja, call->self);
    double places = value_is_given(given) ? value_real(jinja, given) : 0, scale = pow(10, places);
    if (value_is_string(how, "ceil") || value_is_string(how, "floor"))
        return float_value((value_is_string(how, "ceil") ? ceil : floor)(real * scale) / scale);
    if (!(places >= 0 && places < 100))
        jinja_fail(jinja, "round takes from 0 to 99 places");
    struct text_writer *digits = writer_new(jinja); /* decimal digits round exactly */
    write_format(digits, "%.*f", (int)places, real);
    return value_is_integer(call->self)
               ? call->self
               : float_value(strtod(text_terminated(jinja, writer_text(digits)), NULL));
}

static struct value format(const struct invocation *call) {
    return text_value(format_percent(call->jinja, value_str(call->jinja, call->self),
                                     container_of(call->jinja, VALUE_TUPLE, call->positional)));
}

/* A width is a string, or a number of spaces. */
static struct text indentation(struct jinja *jinja, struct value width) {
    return width.kind == VALUE_STRING
               ? width.text
               : value_operate(jinja, OP_MULTIPLY, string_value(" "), width).text;
}

static struct value indent(const struct invocation *call) {
    struct jinja *jinja = call->jinja;
    struct value width = call_argument(call, 0, "width");
    struct text spaces = indentation(jinja, value_is_given(width) ? width : int_value(4));
    struct invocation splitting = {
        .jinja = jinja,
        .self = text_value(text_join(jinja, value_text(jinja, call->self), text_of("\n")))};
    struct list lines =
        *builtin_call(builtin_find(string_methods, text_of("splitlines")), splitting).list;
    struct text_writer *out = writer_new(jinja);
    for (size_t i = 0; i < lines.count; i++) {
        struct text line = lines.items[i].text;
        write_string(out, i ? "\n" : "");
        if (i ? line.size || value_truth(call_argument(call, 2, "blank"))
              : value_truth(call_argument(call, 1, "first")))
            write_text(out, spaces);
        write_text(out, line);
    }
    return text_value(writer_text(out));
}

static struct value to_json(const struct invocation *call) {
    struct jinja *jinja = call->jinja;
    struct value width = call_argument(call, 1, "indent");
    struct value separators = call_argument(call, 2, "separators");
    struct text spaces = value_is_given(width) ? indentation(jinja, width) : text_of("");
    struct json_style style = {value_truth(call_argument(call, 0, "ensure_ascii")),
                               value_truth(call_argument(call, 3, "sort_keys")),
                               value_is_given(width) ? &spaces : NULL,
                               text_of(value_is_given(width) ? "," : ", "), text_of(": ")};
    if (value_is_given(separators)) {
        style.comma = value_text(jinja, value_item(jinja, separators, int_value(0)));
        style.colon = value_text(jinja, value_item(jinja, separators, int_value(1)));
    }
    return text_value(value_to_json(jinja, call->self, &style));
}

/* Not in transformers, but in the servers that some templates were written for. */
static struct value from_json(const struct invocation *call) {
    quern_error cause;
    struct value value =
        value_from_json(call->jinja, text_slice(value_text(call->jinja, call->self)), &cause);
    if (value.kind == VALUE_UNDEFINED)
        jinja_fail(call->jinja, "from_json: %s", cause.message);
    return value;
}

/* Sequences */

static struct value length(const struct invocation *call) {
    return int_value((int64_t)value_length(call->jinja, call->self));
}

static struct value to_list(const struct invocation *call) {
    return container_of(call->jinja, VALUE_LIST, value_items(call->jinja, call->self));
}

static struct value lazy(struct value list) {
    list.is_lazy = true;
    return list;
}

static struct value first_or_last(const struct invocation *call) {
    struct list items = value_items(call->jinja, call->self);
    return items.count ? items.items[call->variant ? items.count - 1 : 0] : UNDEFINED;
}

static struct value reverse(const struct invocation *call) {
    return value_slice(call->jinja, call->self.kind == VALUE_STRING ? call->self : to_list(call),
                       NONE, NONE, int_value(-1));
}

static struct value pairs_of(const struct invocation *call) {
    if (call->self.kind != VALUE_DICT)
        value_refuse(call->jinja, call->self, "a mapping");
    return dict_pairs(call->jinja, call->self.list);
}

static struct value items_of(const struct invocation *call) {
    return lazy(call->self.kind == VALUE_UNDEFINED ? to_list(call) : pairs_of(call));
}

/* An attribute may be a path, such as "function.name" or "calls.0", or be left out. */
static struct value follow(struct jinja *jinja, struct value value, struct value path) {
    if (path.kind != VALUE_STRING)
        return value_is_given(path) ? value_item(jinja, value, path) : value;
    for (size_t at = 0, end; at <= path.text.size; at = end + 1) {
        end = min_size(text_find(jinja, path.text, text_of("."), at), path.text.size);
        struct value key = text_value(text_range(path.text, at, end));
        struct invocation call = {.jinja = jinja, .self = key, .variant = ALL_DIGITS};
        bool is_index = string_is_all(&call).integer;
        call.variant = VALUE_INT;
        value = value_item(jinja, value, is_index ? to_number(&call) : key);
    }
    return value;
}

static struct list keys_of(struct jinja *jinja, struct list items, struct value path,
                           bool minds_case) {
    struct list keys = {0};
    for (size_t i = 0; i < items.count; i++) {
        struct value key = follow(jinja, items.items[i], path);
        if (key.kind == VALUE_STRING && !minds_case)
            key.text = text_in_case(jinja, key.text, LOWER_CASE);
        list_add(jinja, &keys, key);
    }
    return keys;
}

/* For filters whose arguments from `index` on are case_sensitive and attribute. */
static struct list keys_by_arguments(const struct invocation *call, struct list items,
                                     size_t index) {
    return keys_of(call->jinja, items, call_argument(call, index + 1, "attribute"),
                   value_truth(call_argument(call, index, "case_sensitive")));
}

static struct value sort(const struct invocation *call) {
    struct list items = value_items(call->jinja, call->self);
    return value_sort(call->jinja, items, keys_by_arguments(call, items, 1),
                      value_truth(call_argument(call, 0, "reverse")));
}

static struct value sort_dict(const struct invocation *call) {
    struct list pairs = *pairs_of(call).list;
    struct value by = int_value(value_is_string(call_argument(call, 1, "by"), "value"));
    struct list keys =
        keys_of(call->jinja, pairs, by, value_truth(call_argument(call, 0, "case_sensitive")));
    return value_sort(call->jinja, pairs, keys, value_truth(call_argument(call, 2, "reverse")));
}

static struct value extreme(const struct invocation *call) {
    struct list items = value_items(call->jinja, call->self);
    struct value sorted =
        value_sort(call->jinja, items, keys_by_arguments(call, items, 0), call->variant);
    return value_item(call->jinja, sorted, int_value(0));
}

static struct value unique(const struct invocation *call) {
    struct list items = value_items(call->jinja, call->self);
    struct list keys = keys_by_arguments(call, items, 0);
    struct value result = container_new(call->jinja, VALUE_LIST);
    for (keys.count = 0; keys.count < items.count; keys.count++)
        if (!value_contains(call->jinja, (struct value){.kind = VALUE_LIST, .list = &keys},
                            keys.items[keys.count]))
            list_add(call->jinja, result.list, items.items[keys.count]);
    return lazy(result);
}

static struct value sum(const struct invocation *call) {
    struct list items = value_items(call->jinja, call->self);
    struct value path = call_argument(call, 0, "attribute"),
                 start = call_argument(call, 1, "start");
    struct value total = value_is_given(start) ? start : int_value(0);
    for (size_t i = 0; i < items.count; i++)
        total =
            value_operate(call->jinja, OP_ADD, total, follow(call->jinja, items.items[i], path));
    return total;
}

static struct value join(const struct invocation *call) {
    struct jinja *jinja = call->jinja;
    struct list items = value_items(jinja, call->self);
    struct text gap = value_str(jinja, call_argument(call, 0, "d"));
    struct value path = call_argument(call, 1, "attribute");
    struct text_writer *out = writer_new(jinja);
    for (size_t i = 0; i < items.count; i++) {
        write_text(out, i ? gap : text_of(""));
        write_text(out, value_str(jinja, follow(jinja, items.items[i], path)));
    }
    return text_value(writer_text(out));
}

/* Calls the filter or test that argument `index` names, with the later arguments. */
static struct value apply_named(const struct invocation *call, const struct builtin *table,
                                size_t index, struct value value) {
    struct jinja *jinja = call->jinja;
    struct value *name = call->positional.items + index;
    struct invocation inner = *call;
    inner.self = value;
    inner.positional = list_of(name + 1, call->positional.count - index - 1);
    jinja_descend(jinja);
    value = builtin_call(builtin_require(jinja, table, value_text(jinja, *name)), inner);
    jinja_ascend(jinja);
    return value;
}

static struct list items_if_any(const struct invocation *call) {
    return value_truth(call->self) ? value_items(call->jinja, call->self) : (struct list){0};
}

static struct value map(const struct invocation *call) {
    struct list items = items_if_any(call);
    struct value result = container_new(call->jinja, VALUE_LIST);
    for (size_t i = 0; i < items.count; i++) {
        struct value item =
            call->positional.count
                ? apply_named(call, jinja_filters, 0, items.items[i])
                : follow(call->jinja, items.items[i], call_argument(call, 0, "attribute"));
        struct value otherwise = call_argument(call, SIZE_MAX, "default");
        list_add(call->jinja, result.list,
                 item.kind == VALUE_UNDEFINED && value_is_given(otherwise) ? otherwise : item);
    }
    return lazy(result);
}

enum { BY_ATTRIBUTE = 1, REJECTS = 2 };

static struct value select_items(const struct invocation *call) {
    struct list items = items_if_any(call);
    size_t test = call->variant & BY_ATTRIBUTE;
    struct value result = container_new(call->jinja, VALUE_LIST);
    for (size_t i = 0; i < items.count; i++) {
        struct value value = items.items[i];
        if (call->variant & BY_ATTRIBUTE)
            value = follow(call->jinja, value, call_argument(call, 0, "attribute"));
        if (test < call->positional.count)
            value = apply_named(call, jinja_tests, test, value);
        if (value_truth(value) == !(call->variant & REJECTS))
            list_add(call->jinja, result.list, items.items[i]);
    }
    return lazy(result);
}

const struct builtin jinja_filters[] = {{"abs", absolute, 0},
                                        {"capitalize", string_in_case, CAPITALIZED},
                                        {"count", length, 0},
                                        {"d", or_default, 0},
                                        {"default", or_default, 0},
                                        {"dictsort", sort_dict, 0},
                                        {"e", to_string, ESCAPED},
                                        {"escape", to_string, ESCAPED},
                                        {"first", first_or_last, false},
                                        {"float", to_number, VALUE_FLOAT},
                                        {"format", format, 0},
                                        {"from_json", from_json, 0},
                                        {"indent", indent, 0},
                                        {"int", to_number, VALUE_INT},
                                        {"items", items_of, 0},
                                        {"join", join, 0},
                                        {"last", first_or_last, true},
                                        {"length", length, 0},
                                        {"list", to_list, 0},
                                        {"lower", string_in_case, LOWER_CASE},
                                        {"map", map, 0},
                                        {"max", extreme, true},
                                        {"min", extreme, false},
                                        {"reject", select_items, REJECTS},
                                        {"rejectattr", select_items, REJECTS | BY_ATTRIBUTE},
                                        {"replace", string_replace, 0},
                                        {"reverse", reverse, 0},
                                        {"round", round_number, 0},
                                        {"safe", to_string, AS_SAFE},
                                        {"select", select_items, 0},
                                        {"selectattr", select_items, BY_ATTRIBUTE},
                                        {"sort", sort, 0},
                                        {"string", to_string, AS_IT_IS},
                                        {"sum", sum, 0},
                                        {"title", string_in_case, SPACED_TITLE_CASE},
                                        {"tojson", to_json, 0},
                                        {"trim", string_strip, BOTH_SIDES},
                                        {"unique", unique, 0},
                                        {"upper", string_in_case, UPPER_CASE},
                                        {0}};

const struct builtin *builtin_require(struct jinja *jinja, const struct builtin *table,
                                      struct text name) {
    const struct builtin *builtin = builtin_find(table, name);
    if (!builtin)
        jinja_fail(jinja, "there is no %s '%.*s'", table == jinja_tests ? "test" : "filter",
                   SHOWN(name));
    return builtin;
}
