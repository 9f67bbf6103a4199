/* The blocks that next-token (MTP) heads take in a checkpoint. They follow the model's own layers,
 * block_count includes them, and nextn_predict_layers counts them. */
#ifndef QUERN_MODEL_MTP_BLOCKS_H
#define QUERN_MODEL_MTP_BLOCKS_H

#include "model/checkpoint.h"

/* The number of the first, which is how many layers the model has. */
size_t mtp_first_block(const struct checkpoint *checkpoint);
bool mtp_owns(const struct checkpoint *checkpoint, const struct tensor *tensor);
/* Whether the first head's tensors are there. Some files have only the key. */
bool mtp_is_present(const struct checkpoint *checkpoint);

/* How many keys list a number for each block, and a head's item in one of them. */
#define MTP_LISTS 7
struct mtp_item {
    const char *key;
    double value;
};

/* Makes the keys of a model with no heads count `count` of them. A list that `items` does not name
 * repeats its last. `items` ends with an empty one. */
bool mtp_add_blocks(struct checkpoint *checkpoint, size_t count, const struct mtp_item *items,
                    quern_error *error);
/* Leaves the model with no trace of any head. */
bool mtp_remove(struct checkpoint *checkpoint, quern_error *error);
/* Leaves only the heads and what they share with the model, as llama.cpp's mtp-*.gguf files do. */
bool mtp_isolate(struct checkpoint *checkpoint, quern_error *error);
/* Whether a file that llama.cpp reads can hold the model with its head. */
bool mtp_can_share_file(const struct checkpoint *checkpoint);

#endif
