/* A reply's text is gathered whole, and a parser follows its end as closely as it can. */
#ifndef QUERN_TEXT_REPLY_REPLY_H
#define QUERN_TEXT_REPLY_REPLY_H

#include "quern_reply.h"
#include "text/grammar/schema/schema.h"
#include "text/reply/arguments.h"
#include "text/reply/formats.h"

struct tool {
    const char *name;
    json_object *parameters;
    bool is_strict;
};

struct stop {
    char *text;
    size_t size, matched;
    size_t *borders; /* for each length, the longest start of the text that also ends there */
};

enum reply_place { IN_CONTENT, IN_REASONING, IN_NAME, IN_JSON, IN_TAGS, IN_TAG_VALUE };

/* The call that is being read. */
struct call {
    const struct call_syntax *syntax;
    const struct tool *tool; /* NULL if the name is not declared */
    size_t start;            /* of its marker in the text */
    size_t settled;          /* the text before this has gone into the arguments */
    bool is_announced;
    json_object *name; /* from an envelope */
    size_t sent, end;  /* of the arguments in json.out; `end` is 0 until it is known */
    bool has_arguments;
    unsigned json_types; /* those that a tagged value may have, rather than be raw text */
    size_t value_start;
    struct json_stream json;
};

struct queued_part {
    enum quern_part_kind kind;
    size_t start, size;
};

struct quern_reply {
    const quern_tokenizer *tokenizer;
    struct reply_format format;
    json_object *tool_list;
    struct tool *tools;
    size_t tool_count;
    struct stop *stops;
    size_t stop_count;
    const char *stop;
    char *grammar;
    bool reasoning_is_content, shows_controls;
    bool may_reason, holds_calls, holds_content; /* the last two, by the grammar */
    quern_token counted_close; /* what alone ends the reasoning under a budget, if anything */

    char partial[4]; /* the start of a character */
    size_t partial_size;
    struct buffer text;
    size_t at, limit; /* the parser's place, and where a stop string may be starting */
    bool is_over, failed;

    enum reply_place place;
    size_t blanks;    /* before `at`, and held back in case a marker follows */
    size_t skippable; /* how much white space to drop, after a marker */
    bool has_content, follows_call;
    struct call call;

    struct buffer output;
    struct queued_part *parts;
    size_t part_count, part_capacity, parts_taken;
};

/* text.c */

bool reply_set_stops(quern_reply *reply, const quern_reply_options *options, quern_error *error);
void reply_take_token(quern_reply *reply, quern_token token);
/* Appends text with its codes spelled out, or left out. */
void reply_spell(quern_reply *reply, struct slice text, bool with_codes, struct buffer *out);
void reply_emit(quern_reply *reply, enum quern_part_kind kind, struct slice text, bool with_codes);

static inline struct slice reply_text(const quern_reply *reply, size_t start, size_t end) {
    return (struct slice){reply->text.data + start, end - start};
}

/* parser.c */

enum match { MATCH_NO, MATCH_MAYBE, MATCH_YES };

/* Whether a marker starts at `*at`, which then moves past it. An empty marker never does. */
enum match reply_match(const quern_reply *reply, const char *text, size_t *at);
/* Sets the place from the end of the prompt. */
void reply_follow_prompt(quern_reply *reply, const quern_prompt *prompt);
void reply_parse(quern_reply *reply);

/* calls.c */

void call_begin(quern_reply *reply, const struct call_syntax *syntax, size_t body_start);
/* False if more text is needed. */
bool call_step(quern_reply *reply);

/* tools.c */

bool reply_set_tools(quern_reply *reply, const quern_reply_options *options, quern_error *error);
const struct tool *find_tool(const quern_reply *reply, struct slice name);
/* The types that a tagged argument is read as JSON for. With none, it is always raw text. */
unsigned tool_json_types(const struct tool *tool, const char *key);
/* The rule named as the writer is, for arguments that are not plain JSON. */
void write_native_arguments(struct writer *writer, const quern_reply *reply,
                            const struct tool *tool);

/* rules.c */

bool reply_set_grammar(quern_reply *reply, const quern_reply_options *options, quern_error *error);
void write_literal(struct writer *writer, const quern_reply *reply, struct slice text);

#endif
