/* The terminal, and standard input without stdio's buffer. */
#ifndef QUERN_OS_TERMINAL_H
#define QUERN_OS_TERMINAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

bool os_is_terminal(FILE *stream);
/* 0 if it is not known. */
int os_terminal_columns(FILE *stream);
/* Sets whether the terminal holds input back until a line ends, and returns whether it did. */
bool os_hold_lines(bool holds);

/* Whether input has come, or has ended. A negative time has no limit. */
bool os_await_input(int milliseconds);
/* Waits for some. Returns the count, which is 0 at the end; or -1, with errno set. */
ptrdiff_t os_read_input(void *data, size_t size);
/* How many bytes have come and are unread; -1 if that is not known. */
int os_unread_input(void);
/* Whether it is a pipe, a socket or a file. */
bool os_input_is_piped(void);
/* Whether its writer may be a program that started this one, as against a shell's pipeline. */
bool os_input_comes_from_caller(void);

#endif
