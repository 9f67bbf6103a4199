#include "grammar/gbnf_writer.h"

#include <stdarg.h>
#include <stdio.h>

void write_verbatim(struct gbnf_writer *writer, const char *bytes, size_t size) {
    if (!writer->failed && writer->text.size + size > MAX_GRAMMAR_SIZE)
        writer->failed = !FAIL(writer->error, "its grammar would be larger than %zu MiB",
                               MAX_GRAMMAR_SIZE >> 20);
    writer->failed = writer->failed || !buffer_append(&writer->text, bytes, size, writer->error);
}

void write_gbnf(struct gbnf_writer *writer, const char *format, ...) {
    char text[512]; /* names and users' text never pass through here */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (const char *at = text;; at++) {
        write_verbatim(writer, at, strcspn(at, "@"));
        if (!(at = strchr(at, '@')))
            break;
        write_verbatim(writer, writer->name, strlen(writer->name));
        if (at[1] != ' ')
            write_verbatim(writer, "--", 2);
    }
}

void write_repeats(struct gbnf_writer *writer, size_t min, size_t max) {
    if (max == UNBOUNDED)
        write_gbnf(writer, "{%zu,}", min);
    else
        write_gbnf(writer, "{%zu,%zu}", min, max);
}

void write_raw_literal(struct gbnf_writer *writer, struct slice text) {
    write_verbatim(writer, " \"", 2);
    for (size_t at = 0, end = 0; at < text.size; at = ++end) {
        while (end < text.size && (uint8_t)text.data[end] >= ' ' && !strchr("\"\\", text.data[end]))
            end++;
        write_verbatim(writer, text.data + at, end - at);
        if (end < text.size)
            write_gbnf(writer, "\\x%02x", text.data[end]);
    }
    write_verbatim(writer, "\"", 1);
}

void write_json_literal(struct gbnf_writer *writer, struct slice text) {
    json_object *string = json_object_new_string_len(text.data, (int)text.size);
    const char *json =
        string ? json_print(string, JSON_C_TO_STRING_NOSLASHESCAPE, writer->error) : NULL;
    if (json)
        write_raw_literal(writer, slice_range(slice_of(json), 1, strlen(json) - 1));
    else
        writer->failed = !FAIL_FOR_MEMORY(writer->error);
    json_object_put(string);
}
