#include "model/mixers/indexer.h"

#include "base/memory.h"

#define LAYER_NORM_EPSILON 1e-6f

/* Until some token has more entries than are chosen, only the keys are needed. */
static bool must_choose(struct layer layer) {
    const struct batch *batch = &layer.device->batch;
    bool must = is_observed(layer.forward);
    for (size_t i = 0; i < batch->segment_count; i++)
        must |= (batch->segments[i].position + batch->segments[i].count) /
                    max_size(layer.config->index_keys.ratio, 1) >
                layer.config->indexer.top;
    return must;
}

static void make_queries(struct layer layer) {
    const struct linear linears[] = {{.matrix = ROLE_INDEX_WEIGHTS, .out = INDEX_WEIGHTS},
                                     {.matrix = ROLE_INDEX_QUERY, .out = INDEX_QUERIES}};
    bool is_latent = layer.config->latent.query_rank;
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, linears, is_latent ? 1 : 2);
    if (is_latent)
        linear(layer, QUERY_LATENT, NO_ROLE, linears + 1, 1);
}

/* Returns the buffer that has them. A LayerNorm comes before any pooling, and an RMSNorm after. */
static enum buffer_id make_keys(struct layer layer, enum rope_kind rope) {
    const struct layer_config *own = layer.config;
    const struct linear linears[] = {{.matrix = ROLE_INDEX_KEY, .out = POOLED_VALUES},
                                     {.matrix = ROLE_INDEX_GATE, .out = POOLED_GATES}};
    if (own->indexer.keys_from_entries) {
        linear(layer, ENTRIES, NO_ROLE, linears, 1);
        return POOLED_VALUES;
    }
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, linears, COUNT_OF(linears));
    if (own->indexer.has_layer_norm) {
        struct norm norm = norm_of(layer, ROLE_INDEX_KEY_NORM);
        norm.type = NORM_LAYER;
        norm.epsilon = LAYER_NORM_EPSILON;
        normalize_start(layer, POOLED_VALUES, norm, own->index_keys.key_size);
    }
    if (own->index_keys.ratio <= 1)
        return POOLED_VALUES;
    compress(layer, INDEX_CACHE, linears[1].matrix, ROLE_INDEX_PLACES, rope, ENTRIES);
    return ENTRIES;
}

void run_indexer(struct layer layer) {
    const struct layer_config *own = layer.config;
    const struct indexer_config *indexer = &own->indexer;
    if (!own->index_keys.kv_heads)
        return;
    enum rope_kind rope =
        config_of(layer)->ropes[INDEX_ROPE].size ? INDEX_ROPE : own->attention.rope;
    if (must_choose(layer))
        make_queries(layer);
    struct attention attention = attention_over(layer, INDEX_CACHE, rope);
    attention.scale = 1;
    attention.queries = read_rows(layer, INDEX_QUERIES);
    attention.query_norm = norm_of(layer, ROLE_INDEX_QUERY_NORM);
    attention.keys = own->index_keys.shares_kv ? NULL : read_rows(layer, make_keys(layer, rope));
    if (!indexer->has_layer_norm)
        attention.key_norm = norm_of(layer, ROLE_INDEX_KEY_NORM);
    /* Compressed attention turns the ends of heads, and so does its indexer. */
    if (own->compressed.kv_heads)
        attention.rope_column = own->index_keys.key_size - config_of(layer)->ropes[rope].size;
    const struct selection selection = {
        .weights = matrix_of(layer, ROLE_INDEX_WEIGHTS) ? read_rows(layer, INDEX_WEIGHTS) : NULL,
        .top = indexer->top,
        .spread = own->compressed.kv_heads ? 1 : max_size(own->index_keys.ratio, 1),
        .blocks = indexer->top_blocks ? update_rows(layer, BLOCK_LIST) : NULL,
        .top_blocks = indexer->top_blocks,
        .block_size = indexer->block_size,
        .within_blocks = indexer->within_blocks,
        .list = write_rows(layer, ENTRY_LIST)};
    layer.device->backend->select(layer.device->backend, &attention, &selection);
}

void use_indexer(struct key_reader *reader, const struct model_config *config,
                 struct layer_config *layer, size_t ratio, bool has_own) {
    struct layer_state *keys = &layer->index_keys;
    size_t heads = key_size(reader, "attention.indexer.head_count", KEY_REQUIRED, 1, MAX_HEADS);
    int64_t turning = (int64_t)max_size(config->ropes[MAIN_ROPE].size, 2);
    size_t size =
        key_size(reader, "attention.indexer.key_length", KEY_REQUIRED, turning, MAX_HEAD_SIZE);
    size_t top = key_size(reader, "attention.indexer.top_k", KEY_REQUIRED, 1, MAX_WIDTH / 2);
    /* Without compressed entries, top_k counts positions, and the indexer chooses groups of them.
     */
    size_t spread = layer->compressed.kv_heads ? 1 : ratio;
    key_check(reader, top % spread == 0, "must be a multiple of the indexer's group");
    (layer->compressed.kv_heads ? &layer->compressed : &layer->state)->max_dense = top + spread - 1;
    if (!has_own)
        return;
    layer->indexer.top = top / spread;
    *keys = (struct layer_state){.heads = heads, .kv_heads = 1, .key_size = size, .ratio = ratio};
}
