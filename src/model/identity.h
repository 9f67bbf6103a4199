/* A digest of all that decides a model's results, for telling whose state a file holds. */
#ifndef QUERN_MODEL_IDENTITY_H
#define QUERN_MODEL_IDENTITY_H

#include "model/rope.h"

/* Reads every weight. The value is stored in users' files, so its definition cannot change. */
bool model_identity(const quern_model *model, const struct rope ropes[CACHE_KINDS],
                    uint64_t *identity, quern_error *error);

#endif
