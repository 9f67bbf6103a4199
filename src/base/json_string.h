/* The bytes of a JSON string. */
#ifndef QUERN_BASE_JSON_STRING_H
#define QUERN_BASE_JSON_STRING_H

#include "base/unicode.h"

#include <json-c/json.h>

/* A JSON string may hold NUL. */
static inline struct slice slice_of_string(json_object *string) {
    return (struct slice){json_object_get_string(string),
                          (size_t)json_object_get_string_len(string)};
}

#define JSON_ESCAPE_SIZE 12

/* Returns the size of the character at `offset`, and sets `escape` to its spelling inside a JSON
 * string, or to "" if it stands for itself. Broken UTF-8 becomes U+FFFD. For a terminal, each
 * broken byte does, and DEL and the C1 controls are escaped too. */
size_t json_escape_at(struct slice text, size_t offset, bool for_terminal,
                      char escape[JSON_ESCAPE_SIZE]);

#endif
