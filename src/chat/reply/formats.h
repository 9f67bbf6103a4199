/* How models mark reasoning and tool calls. White space in a marker stands for any amount of it,
 * or none, both to the parser and in a grammar. */
#ifndef QUERN_CHAT_REPLY_FORMATS_H
#define QUERN_CHAT_REPLY_FORMATS_H

#include "tokenizer/vocabulary.h"

enum { MAX_MARKER = 48, MAX_SYNTAXES = 5 };

/* A control token stands in text and in markers as a code: one of the bytes that UTF-8 never uses.
 * OTHER_CODE stands for any that no marker has. */
enum { OTHER_CODE = 0xf5, CODE_COUNT = 0x100 - OTHER_CODE };

typedef char marker[MAX_MARKER];

struct reasoning_syntax {
    const char *clue; /* what the template's text must hold */
    marker open, close;
    marker label; /* follows `open`, though a model may leave it out */
    marker gap;   /* between `close` and content that a grammar holds */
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
    BODY_TAGS      /* each argument is raw text between tags */
};

/* Calls are written as: begin (open head NAME separator ARGUMENTS foot close)+ end. */
struct call_syntax {
    const char *clue, *other_clue;
    const char *arguments_key; /* as a grammar writes an envelope; the parser takes either */
    enum body body;
    marker begin, open, head, separator, foot, close, end;
    marker id; /* may follow the name, with the call's id */
    marker key_open, key_close, value_close;
    bool is_unmarked; /* its model writes no `open` as a rule */
};

struct reply_format {
    struct reasoning_syntax reasoning;
    const struct reasoning_syntax *spelled_reasoning; /* with no codes, as a prompt has it */
    bool reasons, is_harmony;                         /* by the template */
    struct harmony_syntax harmony;
    struct call_syntax calls[MAX_SYNTAXES]; /* a grammar writes the first */
    size_t call_count;
    quern_token controls[CODE_COUNT];
    size_t control_count, first_call_control;
};

void reply_format_detect(struct reply_format *format, const char *template,
                         const struct vocabulary *vocabulary);
/* The code of a token in the markers, or 0. */
char reply_format_code(const struct reply_format *format, quern_token token);
/* The token that a code stands for, or QUERN_NO_TOKEN. */
quern_token reply_format_token(const struct reply_format *format, char code);

static inline bool is_code(char byte) {
    return (uint8_t)byte >= OTHER_CODE;
}

/* Whether the code is of a call's marker, which text may quote. */
static inline bool is_call_code(const struct reply_format *format, char byte) {
    return (uint8_t)byte > OTHER_CODE && (uint8_t)byte >= OTHER_CODE + format->first_call_control;
}

static inline bool is_blank(int byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* Whether its strings are raw text, and so may hold its own markers. */
static inline bool has_raw_strings(const struct call_syntax *syntax) {
    return syntax->body == BODY_BARE || syntax->body == BODY_TAGS;
}

#endif
