/* Turns what a model writes for JSON into JSON that is valid wherever it is cut and then closed. */
#ifndef QUERN_TEXT_REPLY_ARGUMENTS_H
#define QUERN_TEXT_REPLY_ARGUMENTS_H

#include "text/unicode.h"

enum { MAX_ARGUMENT_DEPTH = 48 };

enum json_place { AT_VALUE, AT_KEY, AT_COLON, AT_COMMA, AT_END, IN_STRING, IN_WORD };

/* Start from {0}, or reset it. */
struct json_stream {
    struct buffer out;    /* only ever grows */
    struct buffer held;   /* a comma and a key, until their value starts */
    struct buffer word;   /* a number, a literal, a bare key or an escape, until it is whole */
    struct buffer member; /* the outermost object's latest key, with its quotes */
    size_t member_start;  /* of that key's value in `out` */
    enum json_place place;
    char closers[MAX_ARGUMENT_DEPTH];
    size_t depth;
    bool in_key;
    bool is_raw; /* the string has no escapes, and only json_stream_quote ends it */
    bool failed; /* for lack of memory */
};

/* False if the byte cannot come here. Also takes bare keys, a comma at the end, Python's literals,
 * and line breaks or unknown escapes in a string. */
bool json_stream_add(struct json_stream *json, char byte);
/* Starts or ends a raw string. */
bool json_stream_quote(struct json_stream *json);
/* Ends the innermost thing that is open, and drops what is held. False if nothing is open. */
bool json_stream_close(struct json_stream *json);
void json_stream_reset(struct json_stream *json);
void json_stream_free(struct json_stream *json);

static inline bool is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

#endif
