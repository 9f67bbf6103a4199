/* What the kinds of attention share. */
#ifndef QUERN_MODEL_MIXERS_PARTS_H
#define QUERN_MODEL_MIXERS_PARTS_H

#include "model/layer.h"
#include "model/mixers/mixers.h"

#define INDEXER_ROLES                                                                              \
    ROLE_INDEX_QUERY_KEY, ROLE_INDEX_QUERY, ROLE_INDEX_QUERY_NORM, ROLE_INDEX_WEIGHTS,             \
        ROLE_INDEX_KEY, ROLE_INDEX_KEY_NORM, ROLE_INDEX_GATE, ROLE_INDEX_PLACES

#define LATENT_ROLES                                                                               \
    ROLE_QUERY_DOWN, ROLE_QUERY_DOWN_NORM, ROLE_QUERY_UP, ROLE_LATENT, ROLE_LATENT_NORM
/* clang-format off */
#define INDEXER_BUFFERS {INDEX_QUERIES, DIM_INDEX_QUERIES}, {INDEX_WEIGHTS, DIM_INDEX_HEADS}, \
    {POOLED_VALUES, DIM_INDEX_POOLED}, {POOLED_GATES, DIM_INDEX_POOLED}, {ENTRIES, DIM_INDEX_KEY}, \
    {GROUP_COS_SIN, DIM_GROUP_COS_SIN}, {ENTRY_LIST, DIM_ENTRY_LIST}, {BLOCK_LIST, DIM_BLOCK_LIST}
#define LATENT_BUFFERS {QUERY_LATENT, DIM_QUERY_RANK}, {QUERIES, DIM_QUERIES}, \
    {KEYS, DIM_LATENT_HEAD}, {LATENT_HEADS, DIM_LATENT_HEADS}, {TEMPERATURES, DIM_TEMPERATURE}, \
    INDEXER_BUFFERS
/* clang-format on */

/* Attention over one of the layer's caches, with its RoPE, scale and list, but no inputs yet. */
struct attention attention_over(struct layer layer, enum layer_cache which, enum rope_kind rope);
/* Multiplies each token's queries by the model's attention temperature, if the layer has that. */
void apply_temperature(struct layer layer, enum buffer_id queries);
/* Pools POOLED_VALUES, under POOLED_GATES if the layer has `gates`, into one cache's entries. */
void compress(struct layer layer, enum layer_cache which, enum tensor_role gates,
              enum tensor_role places, enum rope_kind rope, enum buffer_id out);
struct norm latent_norm(struct layer layer, enum tensor_role role);
/* Fills QUERY_LATENT, with its norm; QUERIES; and KEYS, with each token's latent before its norm.
 */
void make_latent_queries(struct layer layer);
/* Reads the size of what a stack of matrices makes for each head. */
size_t key_head_rows(struct key_reader *reader, const char *name, int64_t max);

#endif
