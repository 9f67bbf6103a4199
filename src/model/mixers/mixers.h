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
/* The same for Kimi delta attention, Mamba-2, a gated short convolution and a single matrix. */
void use_kda(struct key_reader *reader, const struct model_config *config,
             struct layer_config *layer);
void use_mamba2(struct key_reader *reader, struct layer_config *layer);
void use_short_conv(struct key_reader *reader, const struct model_config *config,
                    struct layer_config *layer);
void use_linear_mixer(struct layer_config *layer);
/* The same for MLA, and for a window beside the compressed cache that compress_ratios asks for. */
void use_latent_attention(struct key_reader *reader, const struct model_config *config,
                          struct layer_config *layer);
void use_compressed_attention(struct key_reader *reader, const struct model_config *config,
                              struct layer_config *layer);

/* The rest add to a layer that has some kind of attention. */

/* Makes it sparse. The indexer has a key for each `ratio` positions. A layer that has none of its
 * own reads what the last one chose. */
void use_indexer(struct key_reader *reader, const struct model_config *config,
                 struct layer_config *layer, size_t ratio, bool has_own);
/* Gives the layer the state that pools one of its caches' entries: first for the compressed cache,
 * and then for the indexer's. */
void use_compression(const struct model_config *config, struct layer_config *layer,
                     struct layer_state *cache);
/* Reads the temperature's keys. `length` and the scale already set are what absent ones mean. */
void use_temperature(struct key_reader *reader, struct layer_config *layer, size_t length);

#endif
