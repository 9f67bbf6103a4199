/* All that a family's file is made of. */
#ifndef QUERN_MODEL_FAMILIES_COMMON_H
#define QUERN_MODEL_FAMILIES_COMMON_H

#include "model/ffn/dense.h"
#include "model/ffn/moe.h"
#include "model/hf/sections.h"
#include "model/mixers/attention.h"
#include "model/mixers/delta_net.h"
#include "model/mixers/linear.h"
#include "model/mixers/rope.h"

/* Tables of tensors that several families share. */
extern const struct tensor_spec decoder_tensors[], llama_tensors[], head_norm_tensors[],
    shared_expert_tensors[], encoder_tensors[];

/* The plain decoder's config.json, with the defaults of Qwen2 and Qwen3. */
void hf_read_qwen(struct hf_reader *reader);

/* An encoder's buffers, and the heads that it was trained with. */
#define ENCODER_IGNORED                                                                            \
    NAMES("position_ids", "token_type_ids", "pooler.", "cls.", "lm_head.", "qa_outputs.")

#endif
