/* The integers that json-c cannot write back as they were read. */
#ifndef QUERN_BASE_JSON_NUMBERS_H
#define QUERN_BASE_JSON_NUMBERS_H

#include "base/json.h"

/* json-c keeps the spelling of a float, but clamps an integer to 64 bits and drops the sign of -0.
 * This gives such integers in `value`, which was parsed from `text`, their spelling as user data,
 * and has them print it. Fails only for lack of memory. */
bool json_keep_integers(json_object *value, const char *text, size_t size, quern_error *error);

#endif
