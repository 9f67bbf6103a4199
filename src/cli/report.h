/* What the user sees beside the results: progress, notes, warnings and errors, on standard error.
 */
#ifndef QUERN_CLI_REPORT_H
#define QUERN_CLI_REPORT_H

#include "base/error.h"

/* Draws a bar on a terminal. Elsewhere a long task gets a plain line now and then. */
extern const quern_reporter terminal_reporter;

/* Each prints one line, in place of any bar. */
PRINTF_LIKE(1) void print_note(const char *format, ...);
PRINTF_LIKE(1) void print_warning(const char *format, ...);
void print_error(const char *message);

/* Fails if anything written to standard output has been lost. */
bool flush_results(quern_error *error);

#endif
