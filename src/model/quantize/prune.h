/* Removes whole layers from a checkpoint. Those that stay are renumbered, and keep their settings.
 */
#ifndef QUERN_MODEL_QUANTIZE_PRUNE_H
#define QUERN_MODEL_QUANTIZE_PRUNE_H

#include "formats/imatrix_file.h"
#include "model/checkpoint.h"
#include "model/quantize/pruning.h"

/* Fails if a layer that stays needs one that goes, or would run with other settings in its new
 * place. The checkpoint is then good only for freeing. With no layer to remove, it does nothing. */
bool prune_checkpoint(struct checkpoint *checkpoint, const struct pruning *pruning,
                      const quern_reporter *reporter, quern_error *error);
/* Makes an importance matrix of the whole model fit the pruned one. */
void prune_imatrix(struct imatrix *imatrix, const struct pruning *pruning);

#endif
