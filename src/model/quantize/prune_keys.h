/* The keys of a pruned checkpoint that count, list or number its layers. */
#ifndef QUERN_MODEL_QUANTIZE_PRUNE_KEYS_H
#define QUERN_MODEL_QUANTIZE_PRUNE_KEYS_H

#include "model/checkpoint.h"
#include "model/quantize/pruning.h"

/* Rewrites those that the checkpoint has. `whole` is its config from before. */
bool prune_keys(struct checkpoint *checkpoint, const struct pruning *pruning,
                const struct model_config *whole, quern_error *error);

/* Adds keys for the settings that a family derives from a layer's place or from the number of
 * layers, where the pruned checkpoint's config, `found`, differs from the one that it should have.
 */
bool pin_settings(struct checkpoint *checkpoint, const struct model_config *wanted,
                  const struct model_config *found, quern_error *error);

#endif
