/* Python's two ways to fill in a format. */
#include "chat/jinja/builtin.h"

static void write_field(struct text_writer *out, const struct invocation *call, struct text name,
                        size_t *next) {
    const char *string = text_terminated(call->jinja, name);
    char *end;
    size_t index = name.size ? strtoul(string, &end, 10) : (*next)++;
    if (name.size && *end)
        index = SIZE_MAX;
    if (index >= call->positional.count &&
        !dict_find(call->jinja, &call->keywords, text_value(name)))
        jinja_fail(call->jinja, "format has no argument for {%.*s}", SHOWN(name));
    write_text(out, value_str(call->jinja, call_argument(call, index, string)));
}

struct value string_format(const struct invocation *call) {
    struct text format = call->self.text;
    struct text_writer *out = writer_new(call->jinja);
    jinja_spend(call->jinja, format.size);
    for (size_t at = 0, next = 0; at < format.size; at++) {
        char byte = format.data[at];
        bool is_doubled = at + 1 < format.size && format.data[at + 1] == byte;
        if (byte != '{' || is_doubled) {
            write_text(out, text_range(format, at, at + 1));
            at += is_doubled && (byte == '{' || byte == '}');
            continue;
        }
        size_t end = text_find(call->jinja, format, text_of("}"), at);
        if (end == NOT_FOUND)
            jinja_fail(call->jinja, "a format's { is not closed");
        write_field(out, call, text_range(format, at + 1, end), &next);
        at = end;
    }
    return text_value(writer_text(out));
}

/* `flags` is what stands between the % and the letter. */
static void write_conversion(struct text_writer *out, struct text flags, char letter,
                             struct value value) {
    struct jinja *jinja = out->jinja;
    struct text_writer *format = writer_new(jinja);
    bool is_integer = letter && strchr("dixXo", letter);
    write_format(format, "%%%.*s%s%c", SHOWN(flags), is_integer ? "ll" : "", letter);
    const char *c_format = text_terminated(jinja, writer_text(format));
    if ((letter == 's' || letter == 'r') && !flags.size)
        write_text(out, (letter == 's' ? value_str : value_repr)(jinja, value));
    else if (is_integer)
        write_format(out, c_format, (long long)value_integer(jinja, value));
    else if (letter && strchr("feg", letter))
        write_format(out, c_format, value_real(jinja, value));
    else
        jinja_fail(jinja, "the format %s is not supported", c_format);
}

/* At most two digits each of width and precision, so that a number fits write_format. */
static size_t flags_end(const char *format, size_t at) {
    at += min_size(strspn(format + at, "+- 0"), 4);
    at += min_size(strspn(format + at, "0123456789"), 2);
    if (format[at] == '.')
        at += 1 + min_size(strspn(format + at + 1, "0123456789"), 2);
    return at;
}

struct text format_percent(struct jinja *jinja, struct text format, struct value arguments) {
    struct list values = arguments.kind == VALUE_TUPLE ? *arguments.list : list_of(&arguments, 1);
    const char *string = text_terminated(jinja, format);
    struct text_writer *out = writer_new(jinja);
    size_t used = 0;
    jinja_spend(jinja, format.size);
    for (size_t at = 0; at < format.size; at++) {
        if (string[at] != '%' || string[++at] == '%') {
            write_text(out, text_range(format, at, at + 1));
            continue;
        }
        if (used == values.count)
            jinja_fail(jinja, "a format has too few arguments");
        size_t end = flags_end(string, at);
        write_conversion(out, text_range(format, at, end), string[end], values.items[used++]);
        at = end;
    }
    if (used < values.count)
        jinja_fail(jinja, "a format has too many arguments");
    return writer_text(out);
}
