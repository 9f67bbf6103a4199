/* Follows Markdown just far enough to tell whether a tool call at some place is only quoted. The
 * states are few, so that a grammar can follow the same ones. */
#ifndef QUERN_CHAT_REPLY_QUOTING_H
#define QUERN_CHAT_REPLY_QUOTING_H

#include <stdbool.h>
#include <stdint.h>

/* The bytes that quoting_step tells apart from all others. */
#define QUOTING_BYTES "`~> \t\r\n\"'(<"

enum line_place {
    LINE_START,
    LINE_SET_OFF,  /* after a block quote's >, or the indentation of a code block */
    LINE_SENTENCE, /* after a space, a quotation mark or a bracket */
    LINE_WORD
};

/* Start from {0}. */
struct quoting {
    uint8_t place, indent;
    uint8_t span, span_kind; /* how many backticks or tildes opened the code that is open */
    uint8_t run, run_place;  /* how many have just been read, and where they started */
    bool is_tilde, in_block_quote;
};

struct quoting quoting_step(struct quoting quoting, char byte);
/* Whether what starts here is in a fenced code block. */
bool is_fenced(struct quoting quoting);
/* Whether it is in one, or in a code span. */
bool is_in_code(struct quoting quoting);
/* Whether it is in a code span, a code block or a block quote. */
bool is_quoted(struct quoting quoting);

#endif
