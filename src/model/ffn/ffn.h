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
/* Makes experts the layer's FFN, or a dense network if the model has no expert_count. The gating
 * and normalize that layer->moe.routing holds are what their keys mean when absent. */
void use_experts(struct key_reader *reader, struct layer_config *layer);
/* Gives a layer of experts a shared one, as wide as expert_shared_feed_forward_length says, or
 * else feed_forward_length. */
void use_shared_expert(struct key_reader *reader, struct layer_config *layer);

#endif
