/* The types that a folder's matrices will have once they are read, from its settings alone. */
#ifndef QUERN_MODEL_LOAD_PUBLISHED_TYPES_H
#define QUERN_MODEL_LOAD_PUBLISHED_TYPES_H

#include "model/hf/quantized/scheme.h"
#include "model/hf/reader.h"

struct published_types {
    enum type_id plain;             /* of what is not quantized */
    enum type_id usual, of_experts; /* of a layer's other matrices */
    json_object *exclusions;        /* a list of patterns, or NULL */
    json_object *algorithms;        /* by module, where they differ */
};

/* `folder` may be NULL. Release the types even after a failure. */
bool published_types_read(struct published_types *types, json_object *config, const char *folder,
                          quern_error *error);
void published_types_release(struct published_types *types);

bool published_type(const struct published_types *types, const struct tensor_spec *spec,
                    size_t layer, enum type_id *type, quern_error *error);

#endif
