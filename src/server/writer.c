#include "server/writer.h"

#include "base/json_string.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void put_bytes(struct json_writer *writer, const char *bytes, size_t size) {
    writer->failed = writer->failed || !buffer_append(&writer->text, bytes, size, NULL);
}

static void put_plain(struct json_writer *writer, const char *text) {
    put_bytes(writer, text, strlen(text));
}

bool is_utf8(const char *text, size_t size) {
    bool valid = true;
    return !size || (utf8_run_end((struct slice){text, size}, 0, &valid) == size && valid);
}

/* Unless it `escapes`, the text is JSON already, and only its broken bytes are replaced. */
static void put_valid(struct json_writer *writer, const char *text, size_t size, bool escapes) {
    size_t start = 0;
    for (size_t at = 0, used; at < size; at += used) {
        char escape[JSON_ESCAPE_SIZE] = "";
        bool is_kept = !escapes && (unsigned char)text[at] < 0x80;
        used = is_kept ? 1 : json_escape_at((struct slice){text, size}, at, false, escape);
        if (!*escape)
            continue;
        put_bytes(writer, text + start, at - start);
        put_plain(writer, escape);
        start = at + used;
    }
    if (start < size)
        put_bytes(writer, text + start, size - start);
}

void put_escaped(struct json_writer *writer, const char *text, size_t size) {
    put_valid(writer, text, size, true);
}

static void put_string(struct json_writer *writer, const char *text, size_t size) {
    put_plain(writer, "\"");
    put_escaped(writer, text, size);
    put_plain(writer, "\"");
}

/* Returns the length of the conversion, which follows a %. */
static size_t put_argument(struct json_writer *writer, const char *conversion, va_list *arguments) {
    char number[32] = "null";
    const char *text = number;
    if (*conversion == '.') {
        int size = va_arg(*arguments, int);
        put_string(writer, va_arg(*arguments, const char *), (size_t)size);
        return strlen(".*s");
    }
    if (*conversion == 's') {
        const char *string = va_arg(*arguments, const char *);
        if (string) {
            put_string(writer, string, strlen(string));
            return 1;
        }
    } else if (*conversion == '-') {
        text = va_arg(*arguments, const char *);
    } else if (*conversion == 'p') {
        text = json_object_to_json_string_ext(va_arg(*arguments, json_object *),
                                              JSON_C_TO_STRING_NOSLASHESCAPE);
    } else if (*conversion == 'i') {
        text = va_arg(*arguments, int) ? "true" : "false";
    } else if (*conversion == 'd') {
        snprintf(number, sizeof number, "%d", va_arg(*arguments, int));
    } else if (*conversion == 'z') {
        snprintf(number, sizeof number, "%zu", va_arg(*arguments, size_t));
    } else {
        double value = va_arg(*arguments, double);
        if (isfinite(value))
            snprintf(number, sizeof number, "%.*g", *conversion == 'f' ? 15 : 9, value);
    }
    writer->failed |= !text;
    put_valid(writer, text, text ? strlen(text) : 0, false);
    return *conversion == '-' || *conversion == 'z' ? 2 : 1;
}

void put(struct json_writer *writer, const char *pattern, ...) {
    const struct buffer *text = &writer->text;
    if (*pattern == ',' && (!text->size || strchr("[{", text->data[text->size - 1])))
        pattern++;
    va_list arguments;
    va_start(arguments, pattern);
    while (*pattern) {
        size_t plain = strcspn(pattern, "'%");
        put_bytes(writer, pattern, plain);
        pattern += plain;
        if (*pattern == '%') {
            pattern += 1 + put_argument(writer, pattern + 1, &arguments);
        } else if (*pattern) {
            put_plain(writer, "\"");
            pattern++;
        }
    }
    va_end(arguments);
}

void put_byte_values(struct json_writer *writer, const char *bytes, size_t size) {
    put(writer, "[");
    for (size_t i = 0; i < size; i++)
        put(writer, ",%d", (unsigned char)bytes[i]);
    put(writer, "]");
}

void put_writer(struct json_writer *writer, struct json_writer *other) {
    writer->failed |= other->failed;
    if (other->text.size)
        put_bytes(writer, other->text.data, other->text.size);
    buffer_free(&other->text);
}
