/* Reading tool calls. Nothing here closes or completes what the model left open. */
#ifndef QUERN_CHAT_REPLY_CALLS_CALLS_H
#define QUERN_CHAT_REPLY_CALLS_CALLS_H

#include "base/json_string.h"
#include "chat/reply/scanner.h"

#define ENDS_NAME "<>{}[]()\"'`,"

/* Start from {0}, and release it whatever the outcome. */
struct tool_call {
    json_object *name, *arguments;
    const struct tool *tool; /* NULL if the name is not declared */
    size_t end;              /* of its text, with the markers that close it */
};

/* A call is broken if it began as one and then failed, or the text ran out. */
enum call_outcome { NO_CALL, BROKEN_CALL, WHOLE_CALL };

/* read_call.c */

/* Reads what follows the `open` of the scanner's syntax. Without that marker, only the name of a
 * declared tool makes a call. */
enum call_outcome read_call(struct scanner *scanner, bool is_marked, struct tool_call *call);
/* For a call that gives no arguments. False if its tool requires some. */
bool assume_no_arguments(struct scanner *scanner, struct tool_call *call);

/* lookahead.c */

/* Whether `closer` comes before any next call. If so, the call that seemed to end here has not. */
bool closer_follows(struct scanner *scanner, bool (*closer)(struct scanner *));
/* Whether the text ends here, or goes on with a declared tool's call. Only then may a marker stand
 * where another was forgotten. */
bool nothing_else_follows(struct scanner *scanner);

/* declared.c */

void call_release(struct tool_call *call);
/* Takes a tool's name, which is declared or else a word, and tells the scanner of the tool. */
bool take_name(struct scanner *scanner, struct tool_call *call);
bool has_key(struct scanner *scanner, json_object *object, struct slice key);
/* Appends a key, without the entities by which a tag spells one that is declared. */
void append_key(struct scanner *scanner, struct slice key, struct buffer *out);
/* Takes the longest key of the tool's schema that `key_close` follows, and that marker too. */
bool take_declared_key(struct scanner *scanner, struct slice *key);
/* Whether a key is declared once it has no spaces or quotes around it. If so, it loses them. */
bool trim_to_declared_key(struct scanner *scanner, struct slice *key);
/* Emits a call and moves the parser past it, unless the request rules the call out. */
bool announce_call(quern_reply *reply, const struct tool_call *call);

/* json_arguments.c. Each function's result is the caller's to release, even if it fails. */

bool read_json_value(struct scanner *scanner, json_object **value);
bool read_json_object(struct scanner *scanner, json_object **object);
/* Takes a key and its colon. */
bool read_json_key(struct scanner *scanner, struct buffer *key);
/* Reads a text that must be one value and no more. */
bool read_json_text(struct scanner *scanner, struct slice text, json_object **value);
/* Takes over `value`, where NULL is null. A NUL must follow the key. False if the key holds one
 * too, or is there already. */
bool add_argument(quern_reply *reply, json_object *object, struct slice key, json_object *value);
/* Likewise for a list. */
void add_item(quern_reply *reply, json_object *list, json_object *value);
/* The value that a string spells, if it is of one of those types, or else a new reference to it. */
json_object *typed_value(struct scanner *scanner, json_object *text, unsigned types);

/* Each of these is in a file of its own. */

bool read_tag_arguments(struct scanner *scanner, json_object **arguments);
bool read_element_arguments(struct scanner *scanner, json_object **arguments);
bool read_keyword_arguments(struct scanner *scanner, json_object **arguments);

static inline json_object *checked(quern_reply *reply, json_object *made) {
    reply->failed |= !made;
    return made;
}

static inline json_object *new_string(quern_reply *reply, struct slice text) {
    return checked(reply, json_object_new_string_len(text.data, (int)text.size));
}

/* call_run.c: a run of calls, with the markers around and between them */

/* The markers that have been opened, and not yet closed. */
struct enclosure {
    bool is_marked, in_list, in_fence;
};

struct call_run {
    struct scanner scanner;
    struct tool_call *calls;
    size_t count, capacity;
    enum line_place place; /* where it starts */
    bool starts_reply;
    struct enclosure enclosure;

    /* About the last whole call. */
    const struct call_syntax *syntax;
    bool was_marked, is_closed;
    bool ends_message; /* so that what follows is no part of its sentence */
    bool reaches_end;  /* reading it looked past the end of the text */

    /* About what was tried after it. */
    enum call_outcome outcome;
    bool has_begun; /* a marker or a declared name showed it to be a call */
    bool has_name;
    size_t body; /* where its opening markers end */

    size_t text_end; /* what is left up to here is text */
};

/* An empty run at the parser's place. */
struct call_run start_run(quern_reply *reply);
/* Reads whole calls for as long as there are any. */
void read_calls(struct call_run *run);
void take_separator(struct scanner *scanner);
void drop_calls_from(struct call_run *run, size_t first);
void release_run(struct call_run *run);

#endif
