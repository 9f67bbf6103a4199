/* The dense feed-forward network, gated (as SwiGLU is) or not. */
#ifndef QUERN_MODEL_FFN_DENSE_H
#define QUERN_MODEL_FFN_DENSE_H

#include "model/keys.h"
#include "model/layer.h"

/* Makes a dense network the layer's FFN, as wide as feed_forward_length says. */
void use_dense_ffn(struct key_reader *reader, struct layer_config *layer);

/* Makes any FFN's hidden values in `out`, from the norm of HIDDEN. */
void ffn_up(struct layer layer, enum tensor_role norm, enum tensor_role up, enum tensor_role gate,
            enum buffer_id out);

#endif
