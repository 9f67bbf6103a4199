/* A mixture of experts (MoE): a router, the experts that it picks, and perhaps a shared one. */
#ifndef QUERN_MODEL_FFN_MOE_H
#define QUERN_MODEL_FFN_MOE_H

#include "model/config.h"
#include "model/keys.h"

/* Makes experts the layer's FFN, or a dense network if the model has no expert_count. The gating
 * and normalize that layer->moe.routing holds are what their keys mean when absent. */
void use_experts(struct key_reader *reader, struct layer_config *layer);
/* Gives a layer of experts a shared one, as wide as expert_shared_feed_forward_length says, or
 * else feed_forward_length. */
void use_shared_expert(struct key_reader *reader, struct layer_config *layer);

#endif
