/* Writing JSON from a pattern. Lack of memory is noticed once, at the end. */
#ifndef QUERN_SERVER_WRITER_H
#define QUERN_SERVER_WRITER_H

#include "base/memory.h"

/* Start from {0}. */
struct json_writer {
    struct buffer text;
    bool failed;
};

/* Appends the pattern with " for each ', and without a first comma where JSON wants none.
 *
 *     %s     a string, or null        %d %zu   an integer
 *     %.*s   a string of that size    %i       true or false
 *     %-s    text, unquoted           %g       a number, or null if it is not finite
 *     %p     a json_object            %f       likewise, with the digits of a double
 */
PRINTF_LIKE(2) void put(struct json_writer *writer, const char *pattern, ...);
/* The inside of a string. Invalid bytes become U+FFFD, here and in `put`. */
void put_escaped(struct json_writer *writer, const char *text, size_t size);
void put_bytes(struct json_writer *writer, const char *bytes, size_t size);
/* An array of the bytes' values. */
void put_byte_values(struct json_writer *writer, const char *bytes, size_t size);
/* Appends what `other` holds, and empties it. */
void put_writer(struct json_writer *writer, struct json_writer *other);

bool is_utf8(const char *text, size_t size);

#endif
