/* The kinds of FFN, each of which is one file. A family's configure_layer chooses one. */
#ifndef QUERN_MODEL_FFN_FFN_H
#define QUERN_MODEL_FFN_FFN_H

#include "model/keys.h"
#include "model/layer.h"

/* Makes a dense network the layer's FFN, as wide as feed_forward_length says. */
void use_dense_ffn(struct key_reader *reader, struct layer_config *layer);

/* Makes any FFN's hidden values in `out`, from the norm of HIDDEN. */
void ffn_up(struct layer layer, enum tensor_role norm, enum tensor_role up, enum tensor_role gate,
            enum buffer_id out);
/* Makes a mixture of experts the layer's FFN, if the family has_experts and the file has an
 * expert_count, and else a dense network. It has a shared expert if the family has its tensors. */
void use_ffn(struct key_reader *reader, const struct model_config *config,
             struct layer_config *layer);

#endif
