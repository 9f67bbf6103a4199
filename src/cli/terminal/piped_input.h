/* The text that a pipe or a redirected file brings to a prompt. */
#ifndef QUERN_CLI_TERMINAL_PIPED_INPUT_H
#define QUERN_CLI_TERMINAL_PIPED_INPUT_H

#include "base/memory.h"

/* Waits for piped input to begin or end. False if it stays silent for some seconds and its writer
 * is a program that started this one, which is probably waiting for us in turn. */
bool await_piped_input(void);

/* Appends all of standard input. */
bool read_piped_input(struct buffer *text, quern_error *error);

/* Whether this is a JPEG, PNG, WebP or GIF file, or its first line, and so cannot be text. */
bool starts_as_image(const struct buffer *input);

/* Fails if input has come that await_piped_input gave up on. */
bool check_no_late_input(quern_error *error);

/* For a command that has its text from flags: warns if more is piped in, or a shell's pipeline may
 * yet bring some. It never waits. */
void warn_of_unread_input(void);

#endif
