/* Writing GBNF. */
#ifndef QUERN_GRAMMAR_GBNF_WRITER_H
#define QUERN_GRAMMAR_GBNF_WRITER_H

#include "base/json.h"
#include "grammar/syntax.h"

/* After a failure, writing does nothing. */
struct gbnf_writer {
    struct buffer text;
    const char *name; /* of the first rule */
    bool failed;
    quern_error *error;
};

/* An @ in the format starts the name of a rule, as in "@ws" or "@%zu". */
PRINTF_LIKE(2) void write_gbnf(struct gbnf_writer *writer, const char *format, ...);
void write_verbatim(struct gbnf_writer *writer, const char *bytes, size_t size);
void write_repeats(struct gbnf_writer *writer, size_t min, size_t max);
/* A literal that matches a text as it stands, or as the inside of a JSON string. */
void write_raw_literal(struct gbnf_writer *writer, struct slice text);
void write_json_literal(struct gbnf_writer *writer, struct slice text);

#endif
