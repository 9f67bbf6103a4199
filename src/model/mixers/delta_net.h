/* The gated delta net: linear attention with a recurrent state, after a causal convolution. */
#ifndef QUERN_MODEL_MIXERS_DELTA_NET_H
#define QUERN_MODEL_MIXERS_DELTA_NET_H

#include "model/config.h"
#include "model/keys.h"

/* Makes a delta net the layer's mixer, with the sizes of the ssm keys. */
void use_delta_net(struct key_reader *reader, struct layer_config *layer);

#endif
