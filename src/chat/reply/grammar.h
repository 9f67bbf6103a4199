/* Writing the GBNF of a reply. */
#ifndef QUERN_CHAT_REPLY_GRAMMAR_H
#define QUERN_CHAT_REPLY_GRAMMAR_H

#include "chat/reply/state.h"

/* call_grammar.c */

/* Takes over `rules`, which are NULL after a failure. */
void write_schema(struct gbnf_writer *writer, char *rules);
/* The rule @calls. */
void write_calls(struct gbnf_writer *writer, const quern_reply *reply);
/* The rule @text: whatever is not the start of a call. */
void write_text_beside_calls(struct gbnf_writer *writer, const quern_reply *reply,
                             const char *banned_start);

/* text_grammar.c */

/* These turn a code into its control token. */
void write_literal(struct gbnf_writer *writer, const quern_reply *reply, struct slice text);
void write_marker_rule(struct gbnf_writer *writer, const quern_reply *reply, const char *rule,
                       const char *text);
/* The marker without the header of its message, which a grammar writes apart. */
const char *after_header(const quern_reply *reply, const char *text);
/* Each $ is the next argument, a marker, in which each blank stands for a few, or none. */
void write_markup(struct gbnf_writer *writer, const quern_reply *reply, const char *gbnf, ...);

struct free_text {
    const char *rule; /* its name, after the writer's */
    /* Up to six markers, separated by a byte of 1. Each counts as far as any wildcard. */
    const char *banned;
    /* A marker is then banned only where the parser would surely take it for a call's. */
    bool may_quote;
    const char *banned_start; /* NULL, or a marker that cannot come first, even after blanks */
    bool frees_rest;          /* once that is ruled out, any tokens may follow */
};

/* The text may also hold the control tokens of calls' markers. */
void write_free_text(struct gbnf_writer *writer, const quern_reply *reply, struct free_text text);
/* For at most `length` characters, where only the first tag of one marker is banned. */
void write_short_text(struct gbnf_writer *writer, struct free_text text, size_t length);

#endif
