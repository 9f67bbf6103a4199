/* How models mark reasoning, content and tool calls. White space in a marker stands for any amount
 * of it, or none, both to the parser and in a grammar. */
#ifndef QUERN_CHAT_REPLY_FORMATS_H
#define QUERN_CHAT_REPLY_FORMATS_H

#include "quern_chat.h"

#include <string.h>

enum { MAX_MARKER = 80, MAX_SYNTAXES = 5 };

/* A control token stands in text and in markers as a code: one of the bytes that UTF-8 never uses.
 * OTHER_CODE stands for any that no marker has. */
#define CODES "\xf5\xf6\xf7\xf8\xf9\xfa\xfb\xfc\xfd\xfe\xff\xc0\xc1"
enum { OTHER_CODE = 0xf5, CODE_COUNT = sizeof CODES - 1 };

/* In a marker, these stand for a word such as an id or a type, and for a tool's name. */
#define ANY_WORD "\2"
#define ANY_TOOL "\3"

typedef char marker[MAX_MARKER];

struct reasoning_syntax {
    const char *clue; /* what the template's text must hold */
    marker open, close;
    marker label;     /* follows `open`, though a model may leave it out */
    marker gap;       /* between `close` and content that a grammar holds */
    bool starts_line; /* a line break comes before `open` */
};

/* Most models have none of these. */
struct content_syntax {
    const char *clue;
    marker open, close;
    /* Where reasoning, content and calls are each a message, their opening markers start with this.
     * The prompt has the first one. */
    marker header;
    marker other_open; /* of a message that is none of the three, and is taken for content */
    marker end;        /* of the whole reply, before the token that ends it */
};

/* gpt-oss's Harmony format, in which a reply is a series of messages with headers. */
struct harmony_syntax {
    marker start, channel, constrain, message, end, call;
};

enum body {
    BODY_ENVELOPE, /* a JSON object with the name and the arguments */
    BODY_HARMONY,  /* a message whose header names the tool */
    BODY_JSON,     /* this and the rest follow a name and the separator */
    BODY_BARE,     /* JSON with bare keys, and raw strings between two `value_close` */
    BODY_TAGS,     /* each argument is raw text between tags */
    BODY_ELEMENTS, /* likewise, but a tag is named after its key, and tags nest */
    BODY_KEYWORDS  /* Python's keyword arguments */
};

/* Calls are written as: begin (open (head NAME separator ARGUMENTS foot)+ close)+ end. */
struct call_syntax {
    const char *clue, *other_clue;
    enum body body;
    marker begin, open, head, separator, foot, close, end;
    marker between; /* two calls */
    marker id;      /* may follow the name, with the call's id */
    /* An envelope's, as a grammar writes it. The parser also takes the usual ones. */
    marker name_key, arguments_key, id_key;
    marker key_open, key_close, value_close;
    marker string_key_close;          /* where `key_close` names the type, its form for a string */
    marker string_open, string_close; /* may enclose a raw string */
    marker item_key;                  /* of the elements of a list */
    bool shares_markers;              /* one `open` is written for all the calls */
    bool is_unmarked;                 /* its model writes no `open` as a rule */
    bool has_python_escapes;          /* in the strings of its lists and objects */
};

struct reply_format {
    struct reasoning_syntax reasoning;
    struct content_syntax content;
    bool reasons, is_harmony; /* by the template */
    struct harmony_syntax harmony;
    struct call_syntax calls[MAX_SYNTAXES]; /* a grammar writes the first */
    size_t call_count;
    quern_token controls[CODE_COUNT];
    size_t control_count, first_call_control;
};

/* With no codes, as a prompt spells it. It lasts as long as the chat. */
const struct reply_format *chat_reply_format(const quern_chat *chat);

/* Puts codes in place of the markers' control tokens. */
void reply_format_encode(struct reply_format *format, const quern_tokenizer *tokenizer);
/* Gives one more token a code, even if it is no control token. Returns that, or 0. */
char reply_format_add_code(struct reply_format *format, const quern_tokenizer *tokenizer,
                           quern_token token);
/* The code of a token in the markers, or 0. */
char reply_format_code(const struct reply_format *format, quern_token token);
/* The token that a code stands for, or QUERN_NO_TOKEN. */
quern_token reply_format_token(const struct reply_format *format, char code);

static inline bool is_code(char byte) {
    return (uint8_t)byte >= OTHER_CODE || ((uint8_t)byte | 1) == 0xc1;
}

/* Whether the code is of a call's marker, which text may quote. */
static inline bool is_call_code(const struct reply_format *format, char byte) {
    return (uint8_t)byte != OTHER_CODE && is_code(byte) &&
           strchr(&CODES[format->first_call_control], byte);
}

static inline bool is_blank(int byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* Whether its strings may be raw text, and so hold its own markers. */
static inline bool has_raw_strings(const struct call_syntax *syntax) {
    return syntax->body >= BODY_BARE;
}

static inline bool has_tags(const struct call_syntax *syntax) {
    return syntax->body == BODY_TAGS || syntax->body == BODY_ELEMENTS;
}

/* Whether a tagged value stands on lines of its own, whose breaks are no part of it. */
static inline bool pads_values(const struct call_syntax *syntax) {
    return *syntax->value_close == '\n';
}

/* The markers next to a call's name and its arguments. */
static inline const char *inner_open(const struct call_syntax *syntax) {
    return *syntax->head ? syntax->head : syntax->open;
}

static inline const char *inner_close(const struct call_syntax *syntax) {
    return *syntax->foot ? syntax->foot : syntax->close;
}

#endif
