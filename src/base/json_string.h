/* The bytes of a JSON string. Apart from unicode.h, which builds without json-c. */
#ifndef QUERN_BASE_JSON_STRING_H
#define QUERN_BASE_JSON_STRING_H

#include "base/unicode.h"

#include <json-c/json.h>

/* A JSON string may hold NUL. */
static inline struct slice slice_of_string(json_object *string) {
    return (struct slice){json_object_get_string(string),
                          (size_t)json_object_get_string_len(string)};
}

#endif
