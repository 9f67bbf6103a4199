/* All that a family's file is made of. */
#ifndef QUERN_MODEL_FAMILIES_COMMON_H
#define QUERN_MODEL_FAMILIES_COMMON_H

#include "model/ffn/ffn.h"
#include "model/hf/sections.h"
#include "model/mixers/mixers.h"
#include "model/mixers/rope.h"

/* Tables of tensors that several families share. */
extern const struct tensor_spec decoder_tensors[], llama_tensors[], head_norm_tensors[],
    shared_expert_tensors[], shared_experts_tensors[], gemma_norm_tensors[], mtp_tensors[], reranker_tensors[],
    encoder_tensors[];

extern const struct family gemma4_family; /* which its assistant builds on */

/* An encoder's buffers, and the heads that it was trained with. */
#define ENCODER_IGNORED \
    NAMES("position_ids", "token_type_ids", "pooler.", "cls.", "lm_head.", "qa_outputs.")

/* A hybrid's files mark the layers that do not attend by giving them none. */
bool has_kv_heads(struct key_reader *reader, const struct layer_config *layer);
/* As use_ffn, but dense in the first leading_dense_block_count layers and, since llama.cpp's files
 * may have no key for it, in any that has no router. */
void use_ffn_as_stored(struct key_reader *reader, const struct model_config *config,
                       struct layer_config *layer);
/* Whether the file has a layer's tensor. A folder has none yet. */
bool key_has_tensor(const struct key_reader *reader, const struct family *family,
                    enum tensor_role role, size_t layer);

#endif
