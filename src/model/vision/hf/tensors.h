/* A folder's vision tensors, under a projector's names and in its layouts. */
#ifndef QUERN_MODEL_VISION_HF_TENSORS_H
#define QUERN_MODEL_VISION_HF_TENSORS_H

#include "model/vision/hf/families.h"

/* Drops the other tensors from the storage, and closes the files that hold only those. Fails if
 * none of the tower's is there. */
bool hf_keep_tower(struct tensor_store *store, const struct hf_tower *tower, quern_error *error);

/* Fills the checkpoint's list from its storage, once it has its keys. Only shapes that must be
 * rearranged are checked. */
bool hf_map_tower(struct checkpoint *checkpoint, const struct hf_tower *tower, quern_error *error);

#endif
