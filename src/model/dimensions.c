/* The sizes of a layer's dimensions, and which roles it has. */
#include "model/config.h"

#include "base/memory.h"

static void size_attention(const struct model_config *config, const struct layer_config *own,
                           size_t *sizes) {
    const struct layer_state *state = &own->state;
    size_t attended = state->heads * state->value_size;
    sizes[DIM_HEADS] = state->heads;
    sizes[DIM_KV_HEADS] = state->kv_heads;
    sizes[DIM_HEAD] = state->key_size;
    sizes[DIM_QUERIES] = state->heads * state->key_size + (own->attention.gated ? attended : 0);
    sizes[DIM_KEYS] = state->kv_heads * state->key_size;
    sizes[DIM_VALUES] = state->kv_heads * state->value_size;
    sizes[DIM_QKV] = sizes[DIM_QUERIES] + sizes[DIM_KEYS] + sizes[DIM_VALUES];
    sizes[DIM_ATTENDED] = attended ? attended : config->width;
    sizes[DIM_TEMPERATURE] = own->attention.temperature.length > 0;
}

static void size_latents(const struct layer_config *own, size_t *sizes) {
    const struct layer_state *state = &own->state, *compressed = &own->compressed;
    const struct latent_config *latent = &own->latent;
    size_t groups = latent->output_groups;
    sizes[DIM_QUERY_RANK] = latent->query_rank;
    sizes[DIM_QUERIES] = state->heads * (latent->key_size + state->key_size);
    sizes[DIM_WHOLE_QUERIES] = latent->query_rank ? 0 : sizes[DIM_QUERIES];
    sizes[DIM_LATENT] = state->value_size;
    sizes[DIM_LATENT_HEAD] = state->value_size + state->key_size;
    sizes[DIM_LATENT_HEADS] = state->heads * sizes[DIM_LATENT_HEAD];
    sizes[DIM_LATENT_UP] = state->heads * (latent->key_size + latent->value_size);
    sizes[DIM_UP_KEY] = latent->key_size;
    sizes[DIM_UP_VALUE] = latent->value_size;
    sizes[DIM_GROUPS] = groups;
    sizes[DIM_GROUP_HEADS] = groups ? sizes[DIM_LATENT_HEADS] / groups : 0;
    sizes[DIM_ATTENDED] = (groups ? groups : state->heads) * latent->value_size;
    sizes[DIM_SOFTMAX_TOTALS] = 2 * compressed->heads;
    sizes[DIM_ENTRY] = compressed->shares_kv ? 0 : compressed->value_size;
    sizes[DIM_COMPRESSOR] = sizes[DIM_ENTRY] * (latent->groups_overlap ? 2 : 1);
    sizes[DIM_COMPRESSOR_GATES] = compressed->ratio > 1 ? sizes[DIM_COMPRESSOR] : 0;
}

static void size_indexer(const struct model_config *config, const struct layer_config *own,
                         size_t *sizes) {
    const struct layer_state *keys = &own->index_keys;
    size_t listed = max_size(own->state.max_dense, own->compressed.max_dense);
    sizes[DIM_INDEX_HEADS] = keys->heads;
    sizes[DIM_INDEX_HEAD] = keys->key_size;
    sizes[DIM_INDEX_QUERIES] = keys->heads * keys->key_size;
    sizes[DIM_INDEX_KEY] = keys->shares_kv ? 0 : keys->key_size;
    sizes[DIM_INDEX_QUERY_KEY] = sizes[DIM_INDEX_QUERIES] + sizes[DIM_INDEX_KEY];
    sizes[DIM_INDEX_POOLED] = sizes[DIM_INDEX_KEY] * (own->latent.groups_overlap ? 2 : 1);
    sizes[DIM_RATIO] = max_size(keys->ratio, own->compressed.ratio);
    sizes[DIM_GROUP_COS_SIN] = sizes[DIM_RATIO] > 1 ? 2 * config->ropes[MAIN_ROPE].size : 0;
    sizes[DIM_ENTRY_LIST] = listed ? listed + 1 : 0;
    sizes[DIM_BLOCK_LIST] = own->indexer.top_blocks ? own->indexer.top_blocks + 1 : 0;
}

static void size_recurrences(const struct model_config *config, const struct layer_config *own,
                             size_t *sizes) {
    const struct delta_shape *delta = &own->delta;
    const struct ssm_shape *ssm = &own->ssm;
    sizes[DIM_DELTA_HEADS] = delta->value_heads;
    sizes[DIM_DELTA_HEAD] = delta->head_size;
    sizes[DIM_DELTA_VALUES] = delta->value_heads * delta->head_size;
    sizes[DIM_DELTA_QKV] = delta_channels(delta);
    sizes[DIM_DELTA_QKV_GATE] = delta_channels(delta) + sizes[DIM_DELTA_VALUES];
    sizes[DIM_DELTA_BETA_ALPHA] = 2 * delta->value_heads;
    sizes[DIM_TAPS] = delta->conv_size + ssm->conv_size + own->conv_size;
    sizes[DIM_CONV_INPUTS] = 3 * config->width;
    sizes[DIM_SSM_HEADS] = ssm->heads;
    sizes[DIM_SSM_GROUPS] = ssm->groups;
    sizes[DIM_SSM_INNER] = ssm->heads * ssm->head_size;
    sizes[DIM_SSM_GROUP] = ssm->groups ? sizes[DIM_SSM_INNER] / ssm->groups : 0;
    sizes[DIM_SSM_CHANNELS] = ssm_channels(ssm);
    sizes[DIM_SSM_INPUTS] = sizes[DIM_SSM_INNER] + ssm_channels(ssm) + ssm->heads;
}

static void size_ffn(const struct model_config *config, const struct layer_config *own,
                     size_t *sizes) {
    const struct moe_config *moe = &own->moe;
    sizes[DIM_FFN] = own->ffn_width;
    sizes[DIM_GATE_UP] = 2 * own->ffn_width;
    sizes[DIM_EXPERTS] = moe->routing.experts;
    sizes[DIM_HASHED_EXPERTS] = moe->is_hashed ? moe->routing.used : 0;
    sizes[DIM_EXPERT_LATENT] = moe->latent_width;
    sizes[DIM_EXPERT_INPUT] = moe->latent_width ? moe->latent_width : config->width;
    sizes[DIM_OWN_EXPERT_INPUT] = moe->weighs_inputs ? config->width : moe->latent_width;
    sizes[DIM_EXPERT_FFN] = moe->expert_width;
    sizes[DIM_EXPERT_GATE_UP] = 2 * moe->expert_width;
    sizes[DIM_SHARED_FFN] = moe->shared_width;
    sizes[DIM_SHARED_GATE_UP] = 2 * moe->shared_width;
}

static void size_streams(const struct model_config *config, const struct layer_config *own,
                         size_t *sizes) {
    const struct stream_config *streams = &config->streams;
    const struct ngram_config *ngrams = &config->ngrams;
    sizes[DIM_STREAMS] = streams->count;
    sizes[DIM_ALL_STREAMS] = streams->count * config->width;
    sizes[DIM_STREAM_WEIGHTS] = streams->count * (streams->rank ? 1 : 2 + streams->count);
    sizes[DIM_STREAM_RANK] = streams->rank;
    sizes[DIM_STREAM_DOWN_INJECT] = streams->rank + streams->count;
    sizes[DIM_NGRAM_HEAD] = ngrams->head_size;
    sizes[DIM_NGRAM_TABLE] = ngrams->rows;
    sizes[DIM_NGRAM_ROWS] = own->ngram_reader ? ngrams->heads * ngrams->head_size : 0;
    sizes[DIM_NGRAM_KEYS] = own->ngram_reader ? sizes[DIM_ALL_STREAMS] : 0;
    sizes[DIM_NGRAM_KEYS_VALUE] = sizes[DIM_NGRAM_KEYS] + config->width;
    sizes[DIM_NGRAM_TAPS] = ngrams->conv_size;
}

void config_dimensions(const struct model_config *config, size_t layer, size_t sizes[DIMENSIONS]) {
    const struct layer_config *own = &config->layers[layer];
    memset(sizes, 0, DIMENSIONS * sizeof *sizes);
    sizes[DIM_ONE] = sizes[DIM_SINGLE] = 1;
    sizes[DIM_THREE] = 3;
    sizes[DIM_WIDTH] = config->width;
    sizes[DIM_VOCABULARY] = config->vocabulary;
    sizes[DIM_POSITIONS] = config->positions;
    sizes[DIM_TOKEN_TYPES] = config->token_types;
    sizes[DIM_POOLED] = config->pooled;
    sizes[DIM_LABELS] = config->labels;
    sizes[DIM_ROPE_PAIRS] = config->ropes[MAIN_ROPE].size / 2;
    sizes[DIM_HEAD_PAIRS] = config->head_size / 2;
    sizes[DIM_DENSE] = config->dense_width;
    sizes[DIM_LAYER_INPUT] = config->layer_input;
    sizes[DIM_LAYER_INPUTS] = config->layer_count * config->layer_input;
    sizes[DIM_MTP_HIDDEN] = config->mtp.hidden_width;
    sizes[DIM_MTP_INPUT] = config->mtp.hidden_width ? 2 * config->width : 0;
    if (config->family->assists)
        sizes[DIM_MTP_INPUT] = 2 * config->mtp.hidden_width;
    size_attention(config, own, sizes);
    if (own->state.latent)
        size_latents(own, sizes);
    size_indexer(config, own, sizes);
    size_recurrences(config, own, sizes);
    size_ffn(config, own, sizes);
    size_streams(config, own, sizes);
}

size_t config_dimension(const struct model_config *config, size_t layer, enum dimension dimension) {
    size_t sizes[DIMENSIONS];
    config_dimensions(config, layer, sizes);
    return sizes[dimension];
}

size_t tensor_stack(const struct model_config *config, size_t layer,
                    const struct tensor_spec *spec) {
    return config_dimension(config, layer,
                            spec->flags & TENSOR_PER_EXPERT ? DIM_EXPERTS
                                                            : role_traits[spec->role].stack);
}

static bool lists_role(const struct sublayer *sublayer, enum tensor_role role) {
    for (size_t i = 0; sublayer && sublayer->roles[i]; i++)
        if (sublayer->roles[i] == role)
            return true;
    return false;
}

bool layer_has_role(const struct model_config *config, size_t layer, enum tensor_role role) {
    const struct layer_config *own = &config->layers[layer];
    const struct tensor_spec *spec = family_tensor(config->family, role);
    if (!spec || layer_spares_role(config, layer, role) ||
        (role_traits[role].scope == IN_SUBLAYERS && !lists_role(own->mixer, role) &&
         !lists_role(own->ffn, role)))
        return false;
    size_t sizes[DIMENSIONS];
    config_dimensions(config, layer, sizes);
    /* The vocabulary's size, and some others outside the layers, are found from the tensors. */
    return sizes[role_traits[role].needs] &&
           (!role_is_per_layer(role) ||
            (sizes[spec->columns] && (sizes[spec->rows] || spec->rows == DIM_VOCABULARY)));
}

bool layer_spares_role(const struct model_config *config, size_t layer, enum tensor_role role) {
    const struct layer_config *own = &config->layers[layer];
    return (role_traits[role].makes_kv && own->state.shares_kv) ||
           (role_traits[role].is_indexers && own->state.max_dense && !own->index_keys.kv_heads) ||
           (role == ROLE_SELECTION_BIAS && own->moe.is_hashed);
}

enum tensor_role ffn_input_norm(const struct model_config *config, size_t layer) {
    enum topology topology = config->layers[layer].topology;
    return topology == PARALLEL_ON_ONE_NORM ||
                   (topology == PARALLEL && !family_tensor(config->family, ROLE_FFN_NORM))
               ? ROLE_ATTENTION_NORM
               : ROLE_FFN_NORM;
}
