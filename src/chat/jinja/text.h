/* Strings in which each byte remembers whether the template wrote it. */
#ifndef QUERN_CHAT_JINJA_TEXT_H
#define QUERN_CHAT_JINJA_TEXT_H

#include "chat/jinja/jinja.h"

#define NOT_FOUND SIZE_MAX
/* The arguments for "%.*s". */
#define SHOWN(text) (int)min_size((text).size, 400), (text).data

/* Never changed, and not ended by a NUL. */
struct text {
    const char *data;
    const char *is_markup; /* a flag for each byte, or NULL if none is set */
    size_t size;
    struct text_writer *writer; /* that holds the bytes, so that joining can append to them */
};

struct text_writer {
    struct jinja *jinja;
    char *data, *is_markup;
    size_t size, capacity;
};

static inline struct text text_of(const char *string) {
    return (struct text){.data = string, .size = strlen(string)};
}

static inline struct slice text_slice(struct text text) {
    return (struct slice){text.data, text.size};
}

static inline bool text_is(struct text text, const char *string) {
    return slice_equals(text_slice(text), slice_of(string));
}

static inline struct text text_range(struct text text, size_t start, size_t end) {
    return (struct text){text.data + start, text.is_markup ? text.is_markup + start : NULL,
                         end - start, text.writer};
}

static inline struct character text_character(struct text text, size_t offset) {
    return character_at(text_slice(text), offset);
}

static inline bool text_is_opaque(const struct jinja *jinja, struct text text) {
    return jinja->is_input_opaque && !(text.is_markup && memchr(text.is_markup, 1, text.size));
}

/* The same bytes, all of them markup. */
struct text text_as_markup(struct jinja *jinja, struct text text);
/* A copy that ends with a NUL. */
const char *text_terminated(struct jinja *jinja, struct text text);
struct text text_join(struct jinja *jinja, struct text left, struct text right);
size_t text_find(struct jinja *jinja, struct text text, struct text part, size_t from);
size_t text_find_last(struct jinja *jinja, struct text text, struct text part);
/* The length and the index count characters. */
size_t text_length(struct jinja *jinja, struct text text);
size_t text_offset(struct jinja *jinja, struct text text, size_t index);

bool is_python_space(struct character character);
enum sides { LEFT_SIDE = 1, RIGHT_SIDE, BOTH_SIDES };
/* Removes those characters, or white space for NULL. */
struct text text_strip(struct jinja *jinja, struct text text, enum sides sides,
                       const struct text *characters);
enum letter_case { LOWER_CASE, UPPER_CASE, CAPITALIZED, TITLE_CASE, SPACED_TITLE_CASE };
struct text text_in_case(struct jinja *jinja, struct text text, enum letter_case letter_case);
struct text text_escape_html(struct jinja *jinja, struct text text);

struct text_writer *writer_new(struct jinja *jinja);
struct text writer_text(struct text_writer *writer);
void write_text(struct text_writer *writer, struct text text);
/* What these three write is not markup. */
void write_string(struct text_writer *writer, const char *string);
PRINTF_LIKE(2) void write_format(struct text_writer *writer, const char *format, ...);
void write_character(struct text_writer *writer, int32_t code);

#endif
