/* Hashes that tell one model from another. */
#ifndef QUERN_MODEL_IDENTITY_H
#define QUERN_MODEL_IDENTITY_H

#include "model/mixers/rope.h"
#include "model/model.h"

/* Each gives the same digest in either byte order. */
uint64_t mix_number(uint64_t digest, uint64_t number);
uint64_t mix_text(uint64_t digest, const char *text);

/* Of every setting that can change the result for a text. */
uint64_t config_hash(const struct model_config *config);
/* Of those that only an image's tokens meet. */
uint64_t image_config_hash(const struct model_config *config);
/* Reads every weight on a device. The digests of all devices and ranks add up to the model's. */
bool weights_digest(const quern_model *model, const struct device_weights *weights,
                    uint64_t *digest, quern_error *error);

/* Stands for the weights of a model that keeps its files open, without reading them: it changes
 * with the files' sizes and times, the tensors' types and the release. 0 for any other model. */
uint64_t weights_stamp(const quern_model *model);

/* Saved states hold these, so they must stay the same for a model in every release. The RoPEs are
 * the context's. The second is that of version 1 states, which covers only some settings. */
uint64_t model_identity(const struct model_config *config, const struct rope ropes[ROPES],
                        uint64_t digest);
uint64_t model_identity_v1(const struct model_config *config, const struct rope ropes[ROPES],
                           uint64_t digest);

/* A quick hash of the config and of a few rows of each tensor, for telling whether two pipeline
 * ranks have the same model. */
bool blueprint_fingerprint(const struct blueprint *blueprint, uint64_t *fingerprint,
                           quern_error *error);

#endif
