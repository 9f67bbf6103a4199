/* Values to text and back, as Python and its json module do it. */
#include "chat/jinja/value.h"

#include "base/json_numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

struct printer {
    struct text_writer *out;
    const struct json_style *json; /* NULL for repr */
    int level;
};

/* The fewest digits that read back as the same number. */
static void print_float(const struct printer *printer, double real) {
    if (!isfinite(real)) {
        static const char *const names[2][2] = {{"inf", "nan"}, {"Infinity", "NaN"}};
        write_format(printer->out, "%s%s", real < 0 ? "-" : "",
                     names[printer->json != NULL][isnan(real) != 0]);
        return;
    }
    char digits[32];
    int places = -1;
    do {
        jinja_spend(printer->out->jinja, 32);
        snprintf(digits, sizeof digits, "%.*e", ++places, real);
    } while (strtod(digits, NULL) != real);
    int exponent = (int)strtol(strchr(digits, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        write_string(printer->out, digits);
    else
        write_format(printer->out, "%.*f", places > exponent ? places - exponent : 1, real);
}

static bool is_printable(const struct printer *printer, int32_t code) {
    if (code < 127)
        return code >= ' ' || code < 0;
    if (printer->json)
        return !printer->json->only_ascii;
    utf8proc_category_t category = utf8proc_category(code);
    return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
}

static void print_escape(const struct printer *printer, int32_t code) {
    static const char controls[] = "\n\r\t\b\f";
    const char *control = code < ' ' ? memchr(controls, code, printer->json ? 5 : 3) : NULL;
    if (control)
        write_format(printer->out, "\\%c", "nrtbf"[control - controls]);
    else if (code >= ' ' && code < 127)
        write_format(printer->out, "\\%c", code);
    else if (code < 0x100 && !printer->json)
        write_format(printer->out, "\\x%02x", code);
    else if (code < 0x10000)
        write_format(printer->out, "\\u%04x", code);
    else if (printer->json)
        write_format(printer->out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + code % 1024);
    else
        write_format(printer->out, "\\U%08x", code);
}

static void print_string(const struct printer *printer, struct text text) {
    bool is_double =
        printer->json || (memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size));
    const char *quote = is_double ? "\"" : "'";
    jinja_spend(printer->out->jinja, text.size / 2);
    write_string(printer->out, quote);
    size_t done = 0;
    for (size_t at = 0; at < text.size;) {
        struct character next = text_character(text, at);
        if (next.code == *quote || next.code == '\\' || !is_printable(printer, next.code)) {
            write_text(printer->out, text_range(text, done, at));
            print_escape(printer, next.code);
            done = at + next.size;
        }
        at += next.size;
    }
    write_text(printer->out, text_range(text, done, text.size));
    write_string(printer->out, quote);
}

static void print_line_break(const struct printer *printer) {
    if (!printer->json || !printer->json->indent)
        return;
    write_string(printer->out, "\n");
    jinja_spend(printer->out->jinja, (size_t)printer->level);
    for (int i = 0; i < printer->level; i++)
        write_text(printer->out, *printer->json->indent);
}

static void print_value(struct printer *printer, struct value value);

static void print_pair(struct printer *printer, const struct value *pair) {
    if (printer->json && pair->kind != VALUE_STRING)
        print_string(printer, value_to_json(printer->out->jinja, *pair, NULL));
    else
        print_value(printer, *pair);
    write_text(printer->out, printer->json ? printer->json->colon : text_of(": "));
    print_value(printer, pair[1]);
}

static void print_container(struct printer *printer, struct value value) {
    struct jinja *jinja = printer->out->jinja;
    bool is_dict = value.kind == VALUE_DICT, is_tuple = value.kind == VALUE_TUPLE && !printer->json;
    struct list items = *(is_dict ? dict_pairs(jinja, value.list) : value).list;
    if (is_dict && printer->json && printer->json->sort_keys)
        items = *value_sort(jinja, items, value_items(jinja, value), false).list;
    write_string(printer->out, is_dict ? "{" : is_tuple ? "(" : "[");
    printer->level++;
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            write_text(printer->out, printer->json ? printer->json->comma : text_of(", "));
        print_line_break(printer);
        if (is_dict)
            print_pair(printer, items.items[i].list->items);
        else
            print_value(printer, items.items[i]);
    }
    printer->level--;
    if (items.count)
        print_line_break(printer);
    write_string(printer->out, is_dict ? "}" : !is_tuple ? "]" : items.count == 1 ? ",)" : ")");
}

static void print_value(struct printer *printer, struct value value) {
    static const char *const words[2][3] = {{"False", "True", "None"}, {"false", "true", "null"}};
    jinja_descend(printer->out->jinja);
    if (value.kind == VALUE_NONE || value.kind == VALUE_BOOL)
        write_string(printer->out,
                     words[printer->json != NULL][value.kind == VALUE_NONE ? 2 : value.integer]);
    else if (value_is_number(value) && value.spelling)
        write_string(printer->out, value.spelling);
    else if (value.kind == VALUE_INT)
        write_format(printer->out, "%" PRId64, value.integer);
    else if (value.kind == VALUE_FLOAT)
        print_float(printer, value.real);
    else if (value.kind == VALUE_STRING)
        print_string(printer, value.text);
    else if (value_is_array(value) || value.kind == VALUE_DICT)
        print_container(printer, value);
    else if (printer->json)
        value_refuse(printer->out->jinja, value, "what JSON can hold");
    else
        write_string(printer->out, value.kind == VALUE_UNDEFINED ? "Undefined" : "<object>");
    jinja_ascend(printer->out->jinja);
}

static struct text print(struct jinja *jinja, struct value value, const struct json_style *json) {
    struct printer printer = {.out = writer_new(jinja), .json = json};
    print_value(&printer, value);
    return writer_text(printer.out);
}

struct text value_str(struct jinja *jinja, struct value value) {
    if (value.kind == VALUE_UNDEFINED)
        return text_of("");
    return value.kind == VALUE_STRING ? value.text : print(jinja, value, NULL);
}

struct text value_repr(struct jinja *jinja, struct value value) {
    return print(jinja, value, NULL);
}

struct text value_to_json(struct jinja *jinja, struct value value, const struct json_style *style) {
    struct json_style usual = {.comma = text_of(", "), .colon = text_of(": ")};
    return print(jinja, value, style ? style : &usual);
}

static struct value copy_string(struct jinja *jinja, struct text text) {
    text.data = text_terminated(jinja, text);
    return text_value(text);
}

/* An integer past 64 bits is a float in arithmetic. */
static struct value convert_number(struct jinja *jinja, json_object *json) {
    const char *spelling = json_object_get_userdata(json);
    if (!spelling && json_object_is_type(json, json_type_int))
        return int_value(json_object_get_int64(json));
    struct value number =
        float_value(spelling ? strtod(spelling, NULL) : json_object_get_double(json));
    number.spelling = spelling ? text_terminated(jinja, text_of(spelling)) : NULL;
    return number;
}

/* json_parse has bounded the depth. */
static struct value convert(struct jinja *jinja, json_object *json) {
    struct value value;
    switch (json_object_get_type(json)) {
    case json_type_boolean:
        return bool_value(json_object_get_boolean(json));
    case json_type_int:
    case json_type_double:
        return convert_number(jinja, json);
    case json_type_string:
        return copy_string(jinja, (struct text){.data = json_object_get_string(json),
                                                .size = (size_t)json_object_get_string_len(json)});
    case json_type_array:
        value = container_new(jinja, VALUE_LIST);
        for (size_t i = 0; i < json_object_array_length(json); i++)
            list_add(jinja, value.list, convert(jinja, json_object_array_get_idx(json, i)));
        return value;
    case json_type_object:
        value = container_new(jinja, VALUE_DICT);
        json_object_object_foreach(json, key, member) {
            list_add(jinja, value.list, copy_string(jinja, text_of(key)));
            list_add(jinja, value.list, convert(jinja, member));
        }
        return value;
    default:
        return NONE;
    }
}

struct value value_from_json(struct jinja *jinja, struct slice json, quern_error *error) {
    jinja_spend(jinja, 64 + json.size / 2);
    json_object_put(jinja->parsed);
    quern_error cause;
    if ((jinja->parsed = json_parse(json.data, json.size, &cause)) &&
        json_keep_integers(jinja->parsed, json.data, json.size, &cause))
        return convert(jinja, jinja->parsed);
    if (cause.out_of_memory)
        jinja_out_of_memory(jinja);
    error_copy(error, &cause);
    return UNDEFINED;
}
