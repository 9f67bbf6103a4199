/* How models mark reasoning and tool calls. A grammar writes each marker as it stands here, and the
 * parser takes any white space, or none, in place of the marker's own. */
#ifndef QUERN_TEXT_REPLY_FORMATS_H
#define QUERN_TEXT_REPLY_FORMATS_H

#include "text/vocabulary.h"

enum { MAX_MARKER = 96, MAX_SYNTAXES = 5, MAX_HEADERS = 6 };

/* A control token stands in text and in markers as one of the bytes that UTF-8 never uses. The
 * first stands for any that no marker has. */
enum { FIRST_CODE = 0xf5, CODE_COUNT = 0x100 - FIRST_CODE };

typedef char marker[MAX_MARKER];

struct reasoning_syntax {
    const char *clue; /* what the template's text must hold */
    marker open, close;
    marker gap; /* between the close and what follows */
    /* These stand before a piece of content, and mean nothing. A grammar writes the first. */
    marker headers[MAX_HEADERS];
};

enum body {
    BODY_ENVELOPE, /* a JSON object with the name and the arguments */
    BODY_JSON,     /* this and the rest follow a name and the separator */
    BODY_BARE,     /* JSON with bare keys, and raw strings between two `value_close` */
    BODY_TAGS      /* each argument is raw text between tags */
};

struct call_syntax {
    const char *clue;
    enum body body;
    marker first, next; /* before the first call, and each later one if there may be more */
    marker aside, separator;
    marker close, end; /* after each call, and after the last */
    marker key_open, key_close, value_close;
    bool only_at_start; /* since `first` is ordinary text, or nothing */
    const char *arguments_key, *other_clue;
};

struct reply_format {
    struct reasoning_syntax reasoning;
    bool reasons;                           /* the template knows of reasoning */
    struct call_syntax calls[MAX_SYNTAXES]; /* a grammar writes the first */
    size_t call_count;
    quern_token controls[CODE_COUNT];
    size_t control_count;
};

void reply_format_detect(struct reply_format *format, const char *template,
                         const struct vocabulary *vocabulary);
/* The byte that stands for a token in the markers, or 0. */
char reply_format_code(const struct reply_format *format, quern_token token);
/* The token that a byte stands for, or QUERN_NO_TOKEN. */
quern_token reply_format_token(const struct reply_format *format, char code);

static inline bool is_code(char byte) {
    return (uint8_t)byte >= FIRST_CODE;
}

#endif
