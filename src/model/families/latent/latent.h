/* What the families with latent attention, indexers or several residual streams share. */
#ifndef QUERN_MODEL_FAMILIES_LATENT_LATENT_H
#define QUERN_MODEL_FAMILIES_LATENT_LATENT_H

#include "model/families/common.h"

/* MLA with DeepSeek V3.2's indexer, and the hyper-connections of a layer. */
extern const struct tensor_spec latent_tensors[], hyper_connection_tensors[];

/* The sizes, those of MLA, and RoPE if any channels turn. */
void hf_read_latent_attention(struct hf_reader *reader);
void hf_read_indexer(struct hf_reader *reader);
/* Which layers have an indexer of their own. */
void hf_read_indexer_types(struct hf_reader *reader);
void hf_read_hyper_connections(struct hf_reader *reader);
/* One swiglu_limit for all layers. */
void hf_read_swiglu_limit(struct hf_reader *reader);

#endif
