/* The kinds of mixer, each of which is one file. A family's configure_layer chooses one. */
#ifndef QUERN_MODEL_MIXERS_MIXERS_H
#define QUERN_MODEL_MIXERS_MIXERS_H

#include "model/config.h"
#include "model/keys.h"

/* Makes attention the layer's mixer. It sets layer->state and layer->attention from the keys, with
 * the model's sliding window if it has one. A family may then change them. */
void use_attention(struct key_reader *reader, const struct model_config *config,
                   struct layer_config *layer);
/* The same, but only the layers that attention.sliding_window_pattern names get the window. By
 * default those are all but the last of each `period`. */
void use_mixed_attention(struct key_reader *reader, const struct model_config *config,
                         struct layer_config *layer, size_t period);
/* Makes a delta net the layer's mixer, with the sizes of the ssm keys. */
void use_delta_net(struct key_reader *reader, struct layer_config *layer);
void use_linear_mixer(struct layer_config *layer);

#endif
