/* Reading JSON with json-c. */
#ifndef QUERN_FORMATS_JSON_H
#define QUERN_FORMATS_JSON_H

#include "base/error.h"

#include <json-c/json.h>

/* Both want an object or an array, and return NULL on failure. Release the result with
 * json_object_put. */
json_object *json_parse(const char *text, size_t size, quern_error *error);
json_object *json_read_file(const char *path, quern_error *error);

/* NULL unless `object` is an object with that key, and the value has that type. */
json_object *json_member(json_object *object, const char *key, json_type type);
const char *json_member_string(json_object *object, const char *key);

#endif
