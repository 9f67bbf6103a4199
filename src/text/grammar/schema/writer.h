/* Writing GBNF for JSON values. */
#ifndef QUERN_TEXT_GRAMMAR_SCHEMA_WRITER_H
#define QUERN_TEXT_GRAMMAR_SCHEMA_WRITER_H

#include "formats/json.h"
#include "text/grammar/syntax.h"

/* After a failure, writing does nothing. */
struct writer {
    struct buffer text;
    const char *name; /* of the first rule */
    bool failed;
    quern_error *error;
};

/* An @ in the format starts the name of a rule, as in "@ws" or "@%zu". */
PRINTF_LIKE(2) void write_gbnf(struct writer *writer, const char *format, ...);
void write_repeats(struct writer *writer, size_t least, size_t most);
/* A literal that matches the JSON of a value, or of a string's inside. */
void write_value(struct writer *writer, json_object *value);
void write_string_part(struct writer *writer, struct slice text);

/* Counts of characters, items or properties. */
struct extent {
    size_t least, most; /* which may be UNBOUNDED */
};

/* The inside of a string that has such a length and matches a regular expression. If there is a
 * reason why that cannot be done, returns it and writes nothing. */
const char *write_pattern(struct writer *writer, const char *pattern, struct extent limits);
/* The pattern of a format, or NULL. */
const char *format_pattern(const char *format);

/* Numbers from `low` to `high`, which may be infinite. */
void write_numbers(struct writer *writer, long double low, long double high, bool integers);

#endif
