#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { MIN_CONTEXT = 400 };

void error_set_list(quern_error *error, const char *format, va_list arguments) {
    if (!error)
        return;
    memset(error, 0, sizeof *error);
    vsnprintf(error->message, sizeof error->message, format, arguments);
}

void error_set(quern_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, format, arguments);
    va_end(arguments);
}

void error_shortage(quern_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, format, arguments);
    va_end(arguments);
    if (error)
        error->out_of_memory = true;
}

void error_from_errno(quern_error *error) {
    if (errno == ENOMEM)
        error_shortage(error, "out of memory");
    else
        error_set(error, "%s", errno == ENOSPC ? "the disk is full" : strerror(errno));
}

void error_copy(quern_error *error, const quern_error *cause) {
    if (error)
        *error = *cause;
}

void error_prefix(quern_error *error, const char *format, ...) {
    if (!error)
        return;
    quern_error context, cause = *error;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&context, format, arguments);
    va_end(arguments);
    /* A long path must not push the cause out of the message. */
    size_t used = strlen(cause.message) + sizeof ": ", size = sizeof error->message;
    int room = used + MIN_CONTEXT < size ? (int)(size - used) : MIN_CONTEXT;
    error_set(error, "%.*s: %s", room, context.message, cause.message);
    error->out_of_memory = cause.out_of_memory;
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
    error_set_list(&warning, format, arguments);
    va_end(arguments);
    reporter->warning(reporter->user, warning.message);
}
