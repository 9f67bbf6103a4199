/* Keys from a terminal, with pasted text told apart from typing. */
#ifndef QUERN_CLI_TERMINAL_KEYBOARD_H
#define QUERN_CLI_TERMINAL_KEYBOARD_H

#include "base/error.h"

enum {
    KEY_END = -1,
    KEY_CTRL_D = 4,
    /* Ctrl-V, which comes before each control character of a paste. It makes a line editor take a
     * line break or a tab as text. */
    KEY_QUOTE = 0x16
};

/* For when a line editor has just taken the terminal, which turns a Ctrl-D that it was holding into
 * NUL. This has it arrive as itself. */
void keyboard_note_typed_ahead(void);
/* Waits until a byte has come, or the input ends. */
bool keyboard_wait(quern_error *error);
/* The byte that many places ahead, or KEY_END if it has not come. */
int keyboard_peek(size_t ahead);
/* Waits for the next byte, and takes it. Each line break is \n. */
bool keyboard_read(int *key, quern_error *error);

#endif
