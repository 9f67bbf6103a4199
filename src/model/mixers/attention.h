/* Softmax attention over a KV cache: multi-head or grouped-query (GQA), full or sliding-window. */
#ifndef QUERN_MODEL_MIXERS_ATTENTION_H
#define QUERN_MODEL_MIXERS_ATTENTION_H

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

#endif
