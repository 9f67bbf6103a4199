#include "model/config.h"

#include "base/memory.h"

#include <string.h>

static struct kv_layout layout_for(const struct layer_state *state) {
    return (struct kv_layout){.heads = state->heads,
                              .kv_heads = state->kv_heads,
                              .key_size = state->key_size,
                              .value_size = state->value_size,
                              .window = state->window,
                              .ratio = state->ratio,
                              .max_dense = state->max_dense,
                              .latent = state->latent};
}

static bool fits_layout(const struct layer_state *state, const struct kv_layout *layout) {
    return state->heads == layout->heads && state->kv_heads == layout->kv_heads &&
           state->key_size == layout->key_size && state->value_size == layout->value_size &&
           state->window == layout->window && state->ratio == layout->ratio &&
           state->max_dense == layout->max_dense && state->latent == layout->latent;
}

static bool join_cache(struct model_config *config, struct layer_config *layer,
                       enum layer_cache which, size_t last_cache, quern_error *error) {
    const struct layer_state *state = cache_of(layer, which);
    size_t cache = 0;
    while (cache < config->cache_count && !fits_layout(state, &config->caches[cache]))
        cache++;
    if (cache == MAX_KV_CACHES)
        return FAIL(error, "the layers have more than %d different shapes of KV cache",
                    MAX_KV_CACHES);
    bool is_lent = config->family->assists;
    if (state->shares_kv && cache != last_cache && !is_lent)
        return FAIL(error, "layer %zu has no earlier cache to share", layer->index);
    struct kv_layout *layout = &config->caches[cache];
    if (cache == config->cache_count) {
        config->cache_count++;
        *layout = layout_for(state);
    }
    /* An encoder needs a layer's keys only during that layer. */
    if (!state->shares_kv || is_lent)
        layout->layers = config->is_encoder || is_lent ? 1 : layout->layers + 1;
    layer->caches[which] = (struct cache_slot){cache, layout->layers - 1};
    if (state->shares_kv)
        layer->first_source =
            min_size(layer->first_source, kv_owner(config, cache, layout->layers - 1)->index);
    return true;
}

/* Saved states hold the caches in this order. */
static bool join_caches(struct model_config *config, quern_error *error) {
    for (size_t pass = 0; pass < 2 * LAYER_CACHES; pass++) {
        enum layer_cache which = (enum layer_cache)(pass / 2);
        size_t last_cache = MAX_KV_CACHES;
        for (size_t i = 0; i < config->layer_count; i++) {
            const struct layer_state *state = cache_of(&config->layers[i], which);
            if (!state->kv_heads || (state->window > 0) != pass % 2)
                continue;
            if (!join_cache(config, &config->layers[i], which, last_cache, error))
                return false;
            last_cache = config->layers[i].caches[which].cache;
        }
    }
    return true;
}

/* A layer with no indexer reads the last one's list, and an indexer may keep to the blocks that an
 * earlier one has listed. Both must count the same entries. */
static bool link_indexers(struct model_config *config, quern_error *error) {
    const struct layer_config *chooser = NULL, *block_chooser = NULL;
    for (struct layer_config *layer = config->layers; layer < config->layers + config->layer_count;
         layer++) {
        if (!layer->state.max_dense && !layer->compressed.max_dense)
            continue;
        chooser = layer->index_keys.kv_heads ? layer : chooser;
        if (layer->indexer.top_blocks && !layer->indexer.within_blocks)
            block_chooser = layer;
        const struct layer_config *source = layer->indexer.within_blocks ? block_chooser : chooser;
        if (!source || source->compressed.ratio != layer->compressed.ratio)
            return FAIL(error, "layer %zu has no earlier indexer to follow", layer->index);
        layer->first_source = min_size(layer->first_source, source->index);
    }
    return true;
}

static const char *what_gpus_lack(const struct model_config *config,
                                  const struct layer_config *layer) {
    const struct attention_config *attention = &layer->attention;
    return layer->mixer && layer->mixer->gpu_lacks     ? layer->mixer->gpu_lacks
           : config->streams.count                     ? "several residual streams"
           : layer->state.max_dense                    ? "sparse indexers"
           : attention->score_cap > 0                  ? "a cap on attention scores"
           : attention->chunked                        ? "chunked attention"
           : attention->normalize_heads                ? "norms without weights"
           : attention->norms_by_head                  ? "a norm for each head"
           : layer->sigmoid_gates                      ? "delta nets with sigmoid gates"
           : layer->moe.is_hashed                      ? "hash routing"
           : layer->moe.weighs_inputs                  ? "experts with weighted inputs"
           : config->is_encoder && layer->state.window ? "two-way windows"
                                                       : NULL;
}

/* A device holds consecutive slots, so all the layers that share a cache, or that have recurrent
 * state, stay on the CPU if one does. */
static void mark_host_layers(struct model_config *config) {
    const char *lacks[SLOT_KINDS] = {0};
    for (size_t pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < config->layer_count; i++) {
            struct layer_config *layer = &config->layers[i];
            const char **kind = layer->state.recurrent_floats ? &lacks[RECURRENT]
                                : layer->state.kv_heads ? &lacks[layer->caches[MAIN_CACHE].cache]
                                                        : &layer->gpu_lacks;
            *kind = *kind ? *kind : what_gpus_lack(config, layer);
            layer->gpu_lacks = *kind;
        }
    }
}

/* A layer may have other recurrent floats beside its delta net's. */
static size_t common_journal_floats(const struct model_config *config) {
    size_t floats = 0;
    for (size_t i = 0; i < config->layer_count; i++) {
        const struct layer_config *layer = &config->layers[i];
        if (!layer->state.recurrent_floats)
            continue;
        floats = layer->state.journal_floats;
        if (!floats || layer->state.recurrent_floats != delta_state_floats(&layer->delta))
            return 0;
    }
    return floats;
}

bool config_gather(struct model_config *config, quern_error *error) {
    struct layer_config *end = config->layers + config->layer_count;
    for (struct layer_config *layer = config->layers; layer < end; layer++)
        layer->first_source = layer->index;
    if (!join_caches(config, error) || !link_indexers(config, error))
        return false;
    mark_host_layers(config);
    config->journal_floats = common_journal_floats(config);
    uint64_t matrices = family_tensor(config->family, ROLE_EXPERT_GATE) ? 3 : 2;
    for (struct layer_config *layer = config->layers; layer < end; layer++) {
        const struct routing *routing = &layer->moe.routing;
        layer->recurrent_slot = config->recurrent_layers;
        config->recurrent_layers += layer->state.recurrent_floats > 0;
        config->recurrent_floats =
            max_size(config->recurrent_floats, layer->state.recurrent_floats);
        config->unmasks_images |= layer->attention.unmasks_images;
        config->has_windows |= layer->state.window > 0;
        config->experts = max_size(config->experts, routing->experts);
        config->experts_used = max_size(config->experts_used, routing->used);
        if (layer->state.latent)
            config->head_columns =
                max_size(max_size(config->head_columns,
                                  config_dimension(config, layer->index, DIM_GROUP_HEADS)),
                         max_size(layer->latent.key_size, layer->state.value_size));
        config->expert_parameters += matrices * routing->experts * layer->moe.expert_width *
                                     config_dimension(config, layer->index, DIM_EXPERT_INPUT);
    }
    return true;
}

bool config_copy(struct model_config *copy, const struct model_config *config, quern_error *error) {
    *copy = *config;
    copy->layers = mem_alloc(config->layer_count, sizeof *copy->layers, error);
    if (copy->layers)
        memcpy(copy->layers, config->layers, config->layer_count * sizeof *copy->layers);
    return copy->layers != NULL;
}

const struct layer_config *kv_owner(const struct model_config *config, size_t cache, size_t slot) {
    const struct layer_config *layer = config->layers;
    while (slot_in(layer, cache) != slot)
        layer++;
    return layer;
}

void config_release(struct model_config *config) {
    free(config->layers);
    *config = (struct model_config){0};
}
