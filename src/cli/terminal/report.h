/* What the user sees beside the results: progress, notes, warnings and errors, on standard error.
 */
#ifndef QUERN_CLI_TERMINAL_REPORT_H
#define QUERN_CLI_TERMINAL_REPORT_H

#include "base/error.h"

/* Draws a bar on a terminal. Elsewhere a long task gets a plain line now and then. */
extern const quern_reporter terminal_reporter;

/* Each prints one line, in place of any bar. */
PRINTF_LIKE(1) void print_note(const char *format, ...);
#define print_warning(...) report_warning(&terminal_reporter, __VA_ARGS__)
void mute_warnings(bool muted);
void print_error(const char *message);

/* Makes way for results on the same terminal. */
void erase_progress(void);

/* Fails if anything written to standard output has been lost. */
bool flush_results(quern_error *error);
/* The same, for results that stop in the middle of a line, which a bar or note must not overwrite.
 */
bool flush_partial_line(quern_error *error);
/* Ends that line, unless a bar or note on the same terminal already has. */
void end_partial_line(void);

#endif
