/* Reading and building JSON with json-c. */
#ifndef QUERN_BASE_JSON_H
#define QUERN_BASE_JSON_H

#include "base/error.h"

#include <json-c/json.h>

/* Both want an object or an array, and return NULL on failure. Release the result with
 * json_object_put. */
json_object *json_parse(const char *text, size_t size, quern_error *error);
json_object *json_read_file(const char *path, quern_error *error);

/* NULL unless `object` is an object with that key, and the value has that type. */
json_object *json_member(json_object *object, const char *key, json_type type);
const char *json_member_string(json_object *object, const char *key);
/* NaN for a value that is no number. */
double json_number(json_object *value);

/* Takes over `value`. It, or the parent, is NULL if it could not be made. A NULL key appends to an
 * array. */
bool json_add(json_object *parent, const char *key, json_object *value, quern_error *error);

/* These texts belong to the value. */
const char *json_print(json_object *value, int style, quern_error *error);
/* For messages, and so never NULL. */
const char *json_shown(json_object *value);
/* A string's text. Any other value gives one that is fit only for a message. */
const char *json_name(json_object *value);

#endif
