/* All that a family's file is made of. */
#ifndef QUERN_MODEL_FAMILIES_COMMON_H
#define QUERN_MODEL_FAMILIES_COMMON_H

#include "model/ffn/ffn.h"
#include "model/hf/sections.h"
#include "model/mixers/mixers.h"
#include "model/mixers/rope.h"

/* Tables of tensors that several families share. */
extern const struct tensor_spec decoder_tensors[], llama_tensors[], head_norm_tensors[],
    shared_expert_tensors[], encoder_tensors[];

/* An encoder's buffers, and the heads that it was trained with. */
#define ENCODER_IGNORED \
    NAMES("position_ids", "token_type_ids", "pooler.", "cls.", "lm_head.", "qa_outputs.")

#endif
