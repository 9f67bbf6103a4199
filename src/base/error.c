#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(quern_error *error, const char *format, ...) {
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

void error_prefix(quern_error *error, const char *format, ...) {
    if (!error)
        return;
    quern_error context, cause = *error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context.message, sizeof context.message, format, arguments);
    va_end(arguments);
    /* A long path must not push the cause out of the message. */
    error_set(error, "%.400s: %s", context.message, cause.message);
}

void report_progress(const quern_reporter *reporter, const char *task, uint64_t done,
                     uint64_t total) {
    if (reporter && reporter->progress)
        reporter->progress(reporter->user, task, done, total);
}

void report_warning(const quern_reporter *reporter, const char *format, ...) {
    if (!reporter || !reporter->warning)
        return;
    quern_error warning;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(warning.message, sizeof warning.message, format, arguments);
    va_end(arguments);
    reporter->warning(reporter->user, warning.message);
}
