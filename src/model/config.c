#include "model/config.h"

#include "base/memory.h"

#include <string.h>

static bool fits_layout(const struct layer_state *state, const struct kv_layout *layout) {
    return state->heads == layout->heads && state->kv_heads == layout->kv_heads &&
           state->key_size == layout->key_size && state->value_size == layout->value_size &&
           state->window == layout->window;
}

static bool join_cache(struct model_config *config, struct layer_config *layer, size_t last_cache,
                       quern_error *error) {
    const struct layer_state *state = &layer->state;
    while (layer->cache < config->cache_count && !fits_layout(state, &config->caches[layer->cache]))
        layer->cache++;
    if (layer->cache == MAX_KV_CACHES)
        return FAIL(error, "the layers have more than %d different shapes of KV cache",
                    MAX_KV_CACHES);
    if (state->shares_kv && layer->cache != last_cache)
        return FAIL(error, "layer %zu has no earlier cache to share", layer->index);
    struct kv_layout *layout = &config->caches[layer->cache];
    if (layer->cache == config->cache_count) {
        config->cache_count++;
        *layout = (struct kv_layout){.heads = state->heads,
                                     .kv_heads = state->kv_heads,
                                     .key_size = state->key_size,
                                     .value_size = state->value_size,
                                     .window = state->window};
    }
    /* An encoder needs a layer's keys only during that layer. */
    if (!state->shares_kv)
        layout->layers = config->is_encoder ? 1 : layout->layers + 1;
    layer->kv_slot = layout->layers - 1;
    return true;
}

bool config_gather(struct model_config *config, quern_error *error) {
    struct layer_config *end = config->layers + config->layer_count;
    /* Saved states hold the caches in this order. */
    for (int has_window = 0; has_window < 2; has_window++) {
        size_t last_cache = MAX_KV_CACHES;
        for (struct layer_config *layer = config->layers; layer < end; layer++) {
            if (!layer->state.kv_heads || (layer->state.window > 0) != has_window)
                continue;
            if (!join_cache(config, layer, last_cache, error))
                return false;
            last_cache = layer->cache;
        }
    }
    for (struct layer_config *layer = config->layers; layer < end; layer++) {
        const struct routing *routing = &layer->moe.routing;
        layer->recurrent_slot = config->recurrent_layers;
        config->recurrent_layers += layer->state.recurrent_floats > 0;
        config->recurrent_floats =
            max_size(config->recurrent_floats, layer->state.recurrent_floats);
        config->has_windows |= layer->state.window > 0;
        config->experts = max_size(config->experts, routing->experts);
        config->experts_used = max_size(config->experts_used, routing->used);
        config->expert_parameters +=
            (uint64_t)3 * routing->experts * layer->moe.expert_width * config->width;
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
    while (!layer->state.kv_heads || layer->cache != cache || layer->kv_slot != slot)
        layer++;
    return layer;
}

void config_release(struct model_config *config) {
    free(config->layers);
    *config = (struct model_config){0};
}

size_t config_dimension(const struct model_config *config, size_t layer, enum dimension dimension) {
    const struct layer_config *own = &config->layers[layer];
    const struct layer_state *state = &own->state;
    const struct delta_shape *delta = &own->delta;
    size_t attended = state->heads * state->value_size;
    size_t queries = state->heads * state->key_size + (own->attention.gated ? attended : 0);
    size_t keys = state->kv_heads * state->key_size, values = state->kv_heads * state->value_size;
    const size_t sizes[] = {
        [DIM_ONE] = 1,
        [DIM_SINGLE] = 1,
        [DIM_WIDTH] = config->width,
        [DIM_VOCABULARY] = config->vocabulary,
        [DIM_POSITIONS] = config->positions,
        [DIM_TOKEN_TYPES] = config->token_types,
        [DIM_POOLED] = config->pooled,
        [DIM_LABELS] = config->labels,
        [DIM_HEADS] = state->heads,
        [DIM_HEAD] = state->key_size,
        [DIM_QUERIES] = queries,
        [DIM_KEYS] = keys,
        [DIM_VALUES] = values,
        [DIM_QKV] = queries + keys + values,
        [DIM_ATTENDED] = attended ? attended : config->width,
        [DIM_ROPE_PAIRS] = config->ropes[MAIN_ROPE].size / 2,
        [DIM_FFN] = own->ffn_width,
        [DIM_GATE_UP] = 2 * own->ffn_width,
        [DIM_EXPERTS] = own->moe.routing.experts,
        [DIM_EXPERT_FFN] = own->moe.expert_width,
        [DIM_EXPERT_GATE_UP] = 2 * own->moe.expert_width,
        [DIM_SHARED_FFN] = own->moe.shared_width,
        [DIM_DELTA_HEADS] = delta->value_heads,
        [DIM_DELTA_HEAD] = delta->head_size,
        [DIM_DELTA_VALUES] = delta->value_heads * delta->head_size,
        [DIM_DELTA_QKV] = delta_channels(delta),
        [DIM_DELTA_QKV_GATE] = delta_channels(delta) + delta->value_heads * delta->head_size,
        [DIM_DELTA_BETA_ALPHA] = 2 * delta->value_heads,
        [DIM_DELTA_CONV] = delta->conv_size,
        [DIM_LAYER_INPUT] = config->layer_input,
        [DIM_LAYER_INPUTS] = config->layer_count * config->layer_input,
    };
    return sizes[dimension];
}

static bool lists_role(const struct sublayer *sublayer, enum tensor_role role) {
    for (size_t i = 0; sublayer && sublayer->roles[i]; i++)
        if (sublayer->roles[i] == role)
            return true;
    return false;
}

bool layer_has_role(const struct model_config *config, size_t layer, enum tensor_role role) {
    const struct layer_config *own = &config->layers[layer];
    return (role_traits[role].scope != IN_SUBLAYERS || lists_role(own->mixer, role) ||
            lists_role(own->ffn, role)) &&
           config_dimension(config, layer, role_traits[role].needs) &&
           !layer_spares_role(config, layer, role);
}

bool layer_spares_role(const struct model_config *config, size_t layer, enum tensor_role role) {
    return role_traits[role].makes_kv && config->layers[layer].state.shares_kv;
}

enum tensor_role ffn_input_norm(const struct model_config *config, size_t layer) {
    return config->layers[layer].topology == PARALLEL &&
                   !family_tensor(config->family, ROLE_FFN_NORM)
               ? ROLE_ATTENTION_NORM
               : ROLE_FFN_NORM;
}
