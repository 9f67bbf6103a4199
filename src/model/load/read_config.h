/* Reads a model's config from GGUF's keys, and checks it. */
#ifndef QUERN_MODEL_LOAD_READ_CONFIG_H
#define QUERN_MODEL_LOAD_READ_CONFIG_H

#include "model/checkpoint.h"
#include "model/config.h"

/* NULL for a file that has none, such as an importance matrix. */
const char *config_read_architecture(const struct metadata *meta, quern_error *error);
/* Reads all but the vocabulary, token types, pooled outputs and labels, which stay 0. Release the
 * config whatever the result. */
bool config_read_keys(const struct checkpoint *checkpoint, struct model_config *config,
                      quern_error *error);
/* Reads those too, which are the row counts of their tensors. */
bool config_read(const struct checkpoint *checkpoint, struct model_config *config,
                 quern_error *error);
/* The keys of the checkpoint's MTP head, as a model of one layer. */
bool config_read_mtp(const struct checkpoint *checkpoint, struct model_config *config,
                     quern_error *error);

#endif
