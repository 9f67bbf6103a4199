/* Keys from a terminal, with pasted text told apart from typing. */
#ifndef QUERN_CLI_KEYBOARD_H
#define QUERN_CLI_KEYBOARD_H

#include "base/error.h"

enum {
    KEY_END = -1,
    /* Ctrl-V, which comes before each control character of a paste. It makes a line editor take a
     * line break or a tab as text. */
    KEY_QUOTE = 0x16
};

/* Waits for the next byte. Each line break is \n. */
bool keyboard_read(int *key, quern_error *error);

#endif
