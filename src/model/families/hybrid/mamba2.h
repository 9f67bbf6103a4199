/* What the families with Mamba-2 layers share. */
#ifndef QUERN_MODEL_FAMILIES_HYBRID_MAMBA2_H
#define QUERN_MODEL_FAMILIES_HYBRID_MAMBA2_H

#include "model/families/common.h"

extern const struct tensor_spec mamba2_tensors[];

/* Puts the shape's keys, and checks the limits of its steps. */
void hf_put_mamba2(struct hf_reader *reader, struct ssm_shape shape);

#endif
