/* Finds a family by its name in a GGUF file or a config.json. */
#ifndef QUERN_MODEL_FAMILIES_REGISTRY_H
#define QUERN_MODEL_FAMILIES_REGISTRY_H

#include "base/json.h"
#include "model/family.h"

/* The build lists every family that this folder defines. A NULL follows them. */
extern const struct family *const families[];

const struct family *family_by_name(const char *architecture, quern_error *error);
const struct family *family_by_hf_type(const char *model_type, json_object *config,
                                       quern_error *error);

#endif
