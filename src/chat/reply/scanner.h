/* Reading ahead of the parser, as if the text were whole. A result counts only if the scanner did
 * not run out of text, or the reply has ended. */
#ifndef QUERN_CHAT_REPLY_SCANNER_H
#define QUERN_CHAT_REPLY_SCANNER_H

#include "chat/reply/state.h"

enum { MAX_NAME = 512, MAX_ARGUMENT_DEPTH = 48 };

struct scanner {
    quern_reply *reply;
    const char *text;
    size_t at, end;
    enum reply_ending ending; /* what comes at `end` */
    bool ran_out, is_metered;

    /* The call that is being read. */
    const struct call_syntax *syntax;
    const struct tool *tool; /* NULL if its name is not declared */
    int example_depth;       /* how many calls' values it lies in */
    /* A raw string may hold a whole call, so the readers of arguments call back to pass one. */
    bool (*skip_example)(struct scanner *scanner);
    bool only_declared_examples, has_python_escapes;
    bool is_ambiguous; /* a value may have run on into a next call, which is broken */
};

/* A metered scanner runs out early once the reply's text has been read too often. */
struct scanner scanner_at_parser(quern_reply *reply, bool is_metered);
/* Whether the caller must wait for more text. The reply is then told when to try again. */
bool scanner_waits(const struct scanner *scanner);

/* The next byte, or -1. */
int peek(struct scanner *scanner);
void skip_blanks(struct scanner *scanner);
/* Each moves past the text if it comes next. An empty marker never does, and white space at a
 * marker's ends plays no part. */
bool take_exactly(struct scanner *scanner, const char *text);
bool take(struct scanner *scanner, const char *text);
bool take_after_blanks(struct scanner *scanner, const char *text);
/* Whether `take` would succeed. */
bool comes_next(struct scanner *scanner, const char *text);
/* Takes bytes as far as white space, a code or one of `delimiters`. */
struct slice take_word(struct scanner *scanner, const char *delimiters);

/* Appends a part of the scanner's text, with any control tokens spelled out. */
void append_scanned(struct scanner *scanner, struct slice part, struct buffer *out);

static inline struct slice scanned_since(const struct scanner *scanner, size_t start) {
    return (struct slice){scanner->text + start, scanner->at - start};
}

#endif
