/* A reply's text is gathered whole, and a parser follows its end as closely as it can. Every
 * decision waits until no later text could change it, so the parts do not depend on the tokens. */
#ifndef QUERN_CHAT_REPLY_STATE_H
#define QUERN_CHAT_REPLY_STATE_H

#include "chat/reply/formats.h"
#include "chat/reply/quoting.h"
#include "chat/template/turns.h"
#include "grammar/schema/schema.h"
#include "quern_reply.h"

struct tool {
    const char *name;
    json_object *parameters;
    json_object *keys; /* the property names of that schema, at any depth and in any branch */
    bool is_strict;
};

struct stop_string {
    char *text;
    size_t size, matched;
    size_t *borders; /* for each length, the longest start of the text that also ends there */
};

struct queued_part {
    enum quern_part_kind kind;
    size_t start, size;
};

enum reply_ending {
    REPLY_OPEN,
    REPLY_ENDED_TURN,
    REPLY_CUT,          /* by a limit on tokens */
    REPLY_ENDED_SOMEHOW /* the caller did not say which */
};

struct quern_reply {
    const quern_tokenizer *tokenizer;
    struct reply_format format;
    json_object *tool_list;
    struct tool *tools;
    size_t tool_count;
    struct stop_string *stops;
    size_t stop_count;
    struct token_list end_tokens; /* that end the turn, besides those of the tokenizer */
    const char *end_text;         /* that ends it, or "" */
    char *grammar;
    bool reasoning_is_content, shows_controls, must_call, one_call;
    bool may_reason, holds_calls, holds_content; /* the last two, by the grammar */

    bool has_header; /* the prompt ends with a message's header, which starts the text too */
    size_t header_size;

    char partial[4]; /* the start of a character */
    size_t partial_size;
    struct buffer text;
    size_t limit;        /* where `end_text` may be starting */
    quern_token *tokens; /* at the offset of each code in the text, what it stands for */
    size_t token_capacity;
    enum reply_ending ending, expected_ending;
    const char *stop;
    bool failed;

    size_t at;         /* the parser's place */
    size_t retry_size; /* of the text, before which a held call is not read again */
    size_t work;       /* bytes read in calls, which may be read several times */
    size_t blanks;     /* before `at`, and held back in case a marker follows */
    size_t skippable;  /* how much white space to drop, after a marker */
    struct quoting quoting;
    bool in_reasoning, has_text;  /* since the last marker that changed the place */
    bool has_content, owes_break; /* before more content, where markup stood */
    bool follows_call, in_message, in_final_message;
    size_t call_count;

    struct buffer held;  /* content that may be the start of a stop string */
    size_t held_unshown; /* its first bytes, which only a stop string sees */
    bool is_stopped;
    struct buffer output;
    struct queued_part *parts;
    size_t part_count, part_capacity, parts_taken;
};

/* text.c */

bool reply_set_ends(quern_reply *reply, const quern_reply_options *options, quern_error *error);
bool reply_add_header(quern_reply *reply, quern_error *error);
void reply_take_token(quern_reply *reply, quern_token token);
/* The byte at this offset of the text, or for a code the text of its token. */
struct slice reply_spelling_at(const quern_reply *reply, size_t offset);
/* Appends a part of the text, with its control tokens spelled out. */
void reply_spell(quern_reply *reply, size_t start, size_t end, struct buffer *out);

static inline void reply_append(quern_reply *reply, struct buffer *out, struct slice text) {
    reply->failed |= !buffer_append(out, text.data, text.size, NULL);
}

/* output.c */

bool reply_set_stops(quern_reply *reply, const quern_reply_options *options, quern_error *error);
/* The stop string that is just this text, or NULL. */
const char *reply_find_stop(const quern_reply *reply, struct slice text);
/* Content, up to any stop string. Text that is not shown must come first, or follow a call. */
void reply_emit_content(quern_reply *reply, struct slice text, bool is_shown);
/* A part that stop strings do not apply to. It releases the content that was held back. */
void reply_emit(quern_reply *reply, enum quern_part_kind kind, struct slice text);

/* parser.c */

enum progress { NOT_HERE, NEEDS_MORE, WAS_READ };

/* Sets the place from the end of the prompt. The format must not have its codes yet. */
void reply_follow_prompt(quern_reply *reply, const struct turn_marks *marks,
                         const quern_prompt *prompt);
void reply_parse(quern_reply *reply);

/* emit.c */

/* Emits the white space that was held back in case a marker followed. */
void reply_emit_blanks(quern_reply *reply);
void reply_pass_byte(quern_reply *reply);
/* Emits the text as far as `end`, with every marker in it. */
void reply_pass_as_written(quern_reply *reply, size_t end);
/* Drops the marker that ends at `end`, after which comes reasoning or content. */
void reply_pass_marker(quern_reply *reply, size_t end, bool starts_reasoning);
/* Likewise for a marker of the content, which is never shown. */
void reply_drop_marker(quern_reply *reply, size_t end);

/* verdict.c and harmony.c: each reads what starts at the parser's place. */

enum progress read_run(quern_reply *reply);
enum progress read_harmony(quern_reply *reply);

/* tools.c */

bool reply_set_tools(quern_reply *reply, const quern_reply_options *options, quern_error *error);
const struct tool *find_tool(const quern_reply *reply, struct slice name);

/* argument_types.c: the types that an argument may have, where a model wrote it as raw text. */

/* `texts` has all the call's arguments as strings, which tell the branches of a union apart. */
unsigned tool_types(quern_reply *reply, const struct tool *tool, json_object *texts,
                    const char *key);

/* A step into an object, or else into a list. */
struct argument_path {
    const char *key;
    size_t index;
};

/* For a part of an argument. Its text may be NULL. */
unsigned tool_types_at(quern_reply *reply, const struct tool *tool,
                       const struct argument_path *path, size_t depth, json_object *text);

/* grammar.c */

bool reply_set_grammar(quern_reply *reply, const quern_reply_options *options, quern_error *error);

#endif
