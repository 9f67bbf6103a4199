/* The user's messages: edited on a terminal, where a paste of several lines is one message, and
 * plain lines from anything else. */
#ifndef QUERN_CLI_TERMINAL_LINE_INPUT_H
#define QUERN_CLI_TERMINAL_LINE_INPUT_H

#include "base/memory.h"

struct line_input {
    bool plain;     /* never edit */
    bool multiline; /* a backslash ends a message, where otherwise it continues one */
    bool color;
};

/* Replaces `message` with the next one that is not empty, or leaves it empty at the end. */
bool read_message(const struct line_input *input, struct buffer *message, quern_error *error);

#endif
