/* Reading one tool call. Nothing here closes or completes what the model left open. */
#ifndef QUERN_CHAT_REPLY_CALLS_H
#define QUERN_CHAT_REPLY_CALLS_H

#include "base/json_string.h"
#include "chat/reply/scanner.h"

/* Start from {0}, and release it whatever the outcome. */
struct call {
    json_object *name, *arguments;
    const struct tool *tool; /* NULL if the name is not declared */
    size_t end;              /* of its text, with the markers that close it */
};

/* A call is broken if it began as one and then failed, or the text ran out. */
enum outcome { NO_CALL, BROKEN_CALL, WHOLE_CALL };

/* calls.c */

/* Reads what follows the `open` of the scanner's syntax. Without that marker, only the name of a
 * declared tool makes a call. */
enum outcome read_call(struct scanner *scanner, bool is_marked, struct call *call);
/* Takes a tool's name, which is declared or else a word, and tells the scanner of the tool. */
bool take_name(struct scanner *scanner, struct call *call);
/* For a call that gives no arguments. False if its tool requires some. */
bool assume_no_arguments(struct scanner *scanner, struct call *call);
/* Moves past a whole call that lies inside a raw string. */
bool skip_example(struct scanner *scanner);
/* Whether `closer` comes before any next call. If so, the call that seemed to end here has not. */
bool closer_follows(struct scanner *scanner, bool (*closer)(struct scanner *));
/* Whether the text ends here, or goes on with a declared tool's call. Only then may a marker stand
 * where another was forgotten. */
bool nothing_else_follows(struct scanner *scanner);
void call_release(struct call *call);

/* declared.c */

/* Takes the longest key of the tool's schema that the syntax's `key_close` follows, and that too.
 */
bool take_declared_key(struct scanner *scanner, struct slice *key);
/* Whether a key is declared once it has no spaces or quotes around it. If so, it loses them. */
bool trim_to_declared_key(struct scanner *scanner, struct slice *key);
/* Emits a call and moves the parser past it, unless the request rules the call out. */
bool announce_call(quern_reply *reply, const struct call *call);

/* json_arguments.c. Each function's result is the caller's to release, even if it fails. */

bool read_json_value(struct scanner *scanner, json_object **value);
bool read_json_object(struct scanner *scanner, json_object **object);
/* Takes a key and its colon. */
bool read_json_key(struct scanner *scanner, struct buffer *key);
/* Reads a text that must be one value and no more. */
bool read_json_text(struct scanner *scanner, struct slice text, json_object **value);
/* Takes over `value`, where NULL is null. False if the key is there already, or holds a NUL. */
bool add_argument(quern_reply *reply, json_object *object, struct slice key, json_object *value);
bool has_key(struct scanner *scanner, json_object *object, struct slice key);
json_object *new_string(quern_reply *reply, struct slice text);

/* tag_arguments.c */

bool read_tag_arguments(struct scanner *scanner, json_object **arguments);

#endif
