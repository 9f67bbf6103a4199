#include "chat/jinja/text.h"
#include "os/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

/* Writing */

struct text_writer *writer_new(struct jinja *jinja) {
    struct text_writer *writer = jinja_alloc(jinja, sizeof *writer);
    writer->jinja = jinja;
    return writer;
}

struct text writer_text(struct text_writer *writer) {
    return (struct text){writer->data ? writer->data : "", writer->is_markup, writer->size, writer};
}

void write_text(struct text_writer *writer, struct text text) {
    if (!text.size)
        return;
    if (text.size > writer->capacity - writer->size) {
        struct text old = writer_text(writer);
        writer->capacity = max_size(old.size + text.size, 2 * old.size + 32);
        writer->data = jinja_alloc(writer->jinja, 2 * writer->capacity);
        writer->is_markup = writer->data + writer->capacity;
        writer->size = 0;
        write_text(writer, old);
    }
    memcpy(writer->data + writer->size, text.data, text.size);
    if (text.is_markup)
        memcpy(writer->is_markup + writer->size, text.is_markup, text.size);
    writer->size += text.size;
}

void write_string(struct text_writer *writer, const char *string) {
    write_text(writer, text_of(string));
}

void write_format(struct text_writer *writer, const char *format, ...) {
    char bytes[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(bytes, sizeof bytes, format, arguments);
    va_end(arguments);
    jinja_spend(writer->jinja, 16);
    write_string(writer, bytes);
}

void write_character(struct text_writer *writer, int32_t code) {
    char bytes[4];
    size_t size = (size_t)utf8proc_encode_char(code, (utf8proc_uint8_t *)bytes);
    write_text(writer, (struct text){.data = bytes, .size = size});
}

/* Texts from texts */

struct text text_as_markup(struct jinja *jinja, struct text text) {
    return (struct text){.data = text.data,
                         .is_markup = memset(jinja_alloc(jinja, text.size), 1, text.size),
                         .size = text.size};
}

const char *text_terminated(struct jinja *jinja, struct text text) {
    return memcpy(jinja_alloc(jinja, text.size + 1), text.data, text.size);
}

/* Templates gather a prompt by `all = all + part`, which would otherwise take quadratic memory. */
struct text text_join(struct jinja *jinja, struct text left, struct text right) {
    struct text_writer *writer = left.writer;
    if (!writer || !left.size || left.data + left.size != writer->data + writer->size) {
        writer = writer_new(jinja);
        write_text(writer, left);
    }
    write_text(writer, right);
    return text_range(writer_text(writer), writer->size - left.size - right.size, writer->size);
}

size_t text_find(struct jinja *jinja, struct text text, struct text part, size_t from) {
    const char *found = os_find_bytes(text.data + from, text.size - from, part.data, part.size);
    size_t offset = found ? (size_t)(found - text.data) : NOT_FOUND;
    jinja_spend(jinja, 1 + (min_size(offset, text.size) - from + part.size) / 8);
    return offset;
}

size_t text_find_last(struct jinja *jinja, struct text text, struct text part) {
    for (size_t end = text.size + 1; end-- > part.size;) {
        jinja_spend(jinja, 1 + part.size / 64);
        if (memcmp(text.data + end - part.size, part.data, part.size) == 0)
            return end - part.size;
    }
    return NOT_FOUND;
}

size_t text_length(struct jinja *jinja, struct text text) {
    jinja_spend(jinja, text.size / 2);
    size_t length = 0;
    for (size_t at = 0; at < text.size; at += text_character(text, at).size)
        length++;
    return length;
}

size_t text_offset(struct jinja *jinja, struct text text, size_t index) {
    size_t at = 0;
    for (; index && at < text.size; index--)
        at += text_character(text, at).size;
    jinja_spend(jinja, at / 2);
    return at;
}

bool is_python_space(struct character character) {
    return character_is_space(character) || (character.code >= 0x1c && character.code <= 0x1f);
}

struct text text_strip(struct jinja *jinja, struct text text, enum sides sides,
                       const struct text *characters) {
    for (int side = LEFT_SIDE; side <= RIGHT_SIDE; side++) {
        while (sides & side && text.size) {
            struct character edge = side == LEFT_SIDE
                                        ? text_character(text, 0)
                                        : character_before(text_slice(text), text.size);
            size_t rest = text.size - edge.size, at = side == LEFT_SIDE ? 0 : rest;
            jinja_spend(jinja, 1);
            if (characters ? text_find(jinja, *characters, text_range(text, at, at + edge.size),
                                       0) == NOT_FOUND
                           : !is_python_space(edge))
                break;
            text = side == LEFT_SIDE ? text_range(text, edge.size, text.size)
                                     : text_range(text, 0, rest);
        }
    }
    return text;
}

static bool next_is_capital(struct character character, enum letter_case letter_case) {
    int32_t code = character.code;
    if (letter_case == TITLE_CASE)
        return !utf8proc_islower(code) && !utf8proc_isupper(code);
    if (letter_case == SPACED_TITLE_CASE)
        return is_python_space(character) || (code > 0 && code < 128 && strchr("-({[<", code));
    return letter_case == UPPER_CASE;
}

struct text text_in_case(struct jinja *jinja, struct text text, enum letter_case letter_case) {
    struct text_writer *out = writer_new(jinja);
    bool capital = letter_case != LOWER_CASE;
    jinja_spend(jinja, text.size);
    for (size_t at = 0; at < text.size;) {
        struct character character = text_character(text, at);
        size_t start = out->size;
        if (character.code < 0)
            write_text(out, text_range(text, at, at + 1));
        else if (capital && character.code == 0xdf)
            write_string(out, letter_case == UPPER_CASE ? "SS" : "Ss");
        else
            write_character(out, (capital ? utf8proc_toupper : utf8proc_tolower)(character.code));
        for (; text.is_markup && start < out->size; start++)
            out->is_markup[start] = text.is_markup[at];
        capital = next_is_capital(character, letter_case);
        at += character.size;
    }
    return writer_text(out);
}

struct text text_escape_html(struct jinja *jinja, struct text text) {
    static const char special[] = "&<>'\"";
    static const char *const names[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    struct text_writer *out = writer_new(jinja);
    jinja_spend(jinja, text.size);
    for (size_t at = 0; at < text.size; at++) {
        const char *found = memchr(special, text.data[at], COUNT_OF(names));
        write_text(out, found ? text_of(names[found - special]) : text_range(text, at, at + 1));
    }
    return writer_text(out);
}
