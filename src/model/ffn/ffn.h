/* The kinds of FFN, each of which is one file. A family's configure_layer chooses one. */
#ifndef QUERN_MODEL_FFN_FFN_H
#define QUERN_MODEL_FFN_FFN_H

#include "model/keys.h"
#include "model/layer.h"

/* Makes a dense network the layer's FFN, as wide as feed_forward_length says. */
void use_dense_ffn(struct key_reader *reader, struct layer_config *layer);

/* Makes any FFN's hidden values in `out`, from the norm of `in`. */
void ffn_up(struct layer layer, const struct activation_config *activation, enum buffer_id in,
            enum tensor_role norm, const enum tensor_role up_gate[2], enum buffer_id out);
/* Makes a mixture of experts the layer's FFN, if the family has_experts and the file has an
 * expert_count, and else a dense network. It has a shared expert if the family has its tensors. */
void use_ffn(struct key_reader *reader, const struct model_config *config,
             struct layer_config *layer);
/* The same, but the first leading_dense_block_count layers are dense, and expert_shared_count says
 * how many experts' width the shared one has. */
void use_leading_dense_ffn(struct key_reader *reader, const struct model_config *config,
                           struct layer_config *layer);
/* Reads the limits of a clamped SwiGLU, whose gate has the given activation. */
void use_clamps(struct key_reader *reader, struct layer_config *layer, enum activation gate);

#endif
