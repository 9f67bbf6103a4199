/* What a family's table asks to be done to one of a folder's tensors. */
#ifndef QUERN_MODEL_HF_TRANSFORM_H
#define QUERN_MODEL_HF_TRANSFORM_H

#include "model/hf/reader.h"

struct transform {
    struct checkpoint *checkpoint;
    const struct hf_config *hf;
    const struct model_config *config;
    size_t layer;
    /* The row of the stored tensor, and of the one to make: the same, or one of its slices. */
    const struct tensor_spec *stored, *made;
    size_t first_output, output_step; /* where that slice lies */
    bool is_bias;
};

/* Sets `made` and its place, for one of the tensors that GGUF makes of the stored one. Take them in
 * order. False if there are not so many. */
bool hf_choose_slice(struct transform *transform, size_t slice);
/* Where an output or an input of the matrix to make lies in the stored one. */
size_t hf_stored_index(const struct transform *transform, bool is_output, size_t index);

/* Checks the stored tensor's shape, and turns it into a view that is as GGUF has it. */
bool hf_transform(const struct transform *transform, struct tensor *tensor, quern_error *error);

#endif
