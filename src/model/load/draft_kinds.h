/* Files that hold no model, but only something that drafts tokens for one. */
#ifndef QUERN_MODEL_LOAD_DRAFT_KINDS_H
#define QUERN_MODEL_LOAD_DRAFT_KINDS_H

#include "base/json.h"
#include "model/checkpoint.h"

/* These fail, and say what to use instead, for the kinds that Quern cannot run: EAGLE3, DFlash and
 * so on. The first goes by a GGUF file's keys and tensors, and the second by a config.json. */
bool draft_kind_is_supported(const struct checkpoint *checkpoint, quern_error *error);
bool draft_config_is_supported(json_object *config, quern_error *error);

/* Whether it has a next-token (MTP) head, and not the model that the head is for. */
bool checkpoint_is_head(const struct checkpoint *checkpoint);
/* Fails if so, for a checkpoint that is to run as a model. */
bool checkpoint_is_no_head(const struct checkpoint *checkpoint, quern_error *error);

#endif
