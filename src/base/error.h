/* Errors as values, and reports of progress. */
#ifndef QUERN_BASE_ERROR_H
#define QUERN_BASE_ERROR_H

#include "quern.h"

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

PRINTF_LIKE(2) void error_set(quern_error *error, const char *format, ...);
/* Puts "CONTEXT: " before the message that is there. */
PRINTF_LIKE(2) void error_prefix(quern_error *error, const char *format, ...);

/* For `return FAIL(error, ...)`. Macros, so that static analysis sees the false. */
#define FAIL(...) (error_set(__VA_ARGS__), false)
#define FAIL_IN(...) (error_prefix(__VA_ARGS__), false)

/* Both accept a NULL reporter. */
void report_progress(const quern_reporter *reporter, const char *task, uint64_t done,
                     uint64_t total);
PRINTF_LIKE(2) void report_warning(const quern_reporter *reporter, const char *format, ...);

#endif
