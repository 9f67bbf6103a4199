/* What later Qwen families take from Qwen3.5. */
#ifndef QUERN_MODEL_FAMILIES_HYBRID_QWEN35_H
#define QUERN_MODEL_FAMILIES_HYBRID_QWEN35_H

#include "model/families/common.h"

extern const struct tensor_spec qwen35_tensors[];

void qwen35_configure(struct key_reader *reader, struct model_config *config);
void qwen35_configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer);
/* The sizes, RoPE and the delta nets. */
void qwen35_read_hf_config(struct hf_reader *reader);

#endif
