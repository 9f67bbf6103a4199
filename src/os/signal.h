/* Ctrl-C, and requests to stop. A handler lasts for one signal, so a second ends the program. */
#ifndef QUERN_OS_SIGNAL_H
#define QUERN_OS_SIGNAL_H

#include <stdio.h>

/* Each of these two holds until os_release_interrupt, and they do not nest. */
void os_catch_interrupt(void (*handler)(int number));
/* If Ctrl-C would end the program, writes `text` first. */
void os_write_on_interrupt(FILE *stream, const char *text);
void os_release_interrupt(void);

/* After the first, Ctrl-C or the system's request to stop makes the second return. */
void os_catch_stop(void);
void os_await_stop(void);

/* These make such a write fail, where it would have ended the program. */
void os_survive_broken_pipes(void);
void os_survive_file_size_limit(void);

#endif
