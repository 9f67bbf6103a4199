/* A digest of all that decides a model's results, for telling whose state a file holds. */
#ifndef QUERN_MODEL_IDENTITY_H
#define QUERN_MODEL_IDENTITY_H

#include "model/rope.h"

/* Reads every weight of the part. */
bool part_digest(const quern_model *model, const struct part *part, uint64_t *digest,
                 quern_error *error);
/* These two are stored in users' files, so their definitions cannot change. The first comes from
 * the sum of all the parts' digests, and is that of version 1 states. The second adds the settings
 * that the first leaves out. */
uint64_t model_identity_v1(const quern_model *model, const struct rope ropes[CACHE_KINDS],
                           uint64_t digests);
uint64_t model_identity(const quern_model *model, uint64_t identity_v1);

/* A quick digest of the settings and of a few rows of each tensor, for telling whether two
 * processes have the same model. */
bool blueprint_fingerprint(const struct blueprint *blueprint, uint64_t *fingerprint,
                           quern_error *error);

#endif
