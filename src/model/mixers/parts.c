#include "model/mixers/parts.h"

#include "base/memory.h"
#include "base/portable_math.h"

#include <math.h>

struct attention attention_over(struct layer layer, enum layer_cache which, enum rope_kind rope) {
    const struct layer_config *own = layer.config;
    const struct layer_state *state = cache_of(own, which);
    struct cache_slot place = own->caches[which];
    struct attention attention = {
        .cache = place.cache,
        .layer = place.slot - layer.device->weights->slots[place.cache].first,
        .scale =
            own->attention.scale > 0 ? own->attention.scale : 1 / sqrtf((float)state->key_size),
        .list = state->max_dense ? read_rows(layer, ENTRY_LIST) : NULL};
    if (rope == NO_ROPE)
        return attention;
    attention.rope_cos_sin = read_rows(layer, cos_sin_buffer(rope));
    attention.adjacent_pairs = config_of(layer)->ropes[rope].adjacent_pairs;
    /* An entry turns as its group's first position does. */
    if (state->ratio > 1)
        attention.key_cos_sin = read_rows(layer, GROUP_COS_SIN);
    return attention;
}

void apply_temperature(struct layer layer, enum buffer_id queries) {
    const struct temperature_config *temperature = &layer.config->attention.temperature;
    if (!temperature->length)
        return;
    if (!device_holding(layer.forward, TEMPERATURES)) {
        struct rows *rows = write_rows(layer, TEMPERATURES);
        for (size_t row = 0; row < layer.forward->count; row++) {
            size_t position = (size_t)layer.device->batch.ids[LOOKUP_POSITION][row];
            size_t steps = (position + temperature->offset) / temperature->length;
            float factor = (float)(1 + temperature->scale * portable_log((double)steps + 1));
            layer.device->backend->rows_write(rows, row, &factor);
        }
    }
    struct rows *rows = update_rows(layer, queries);
    norm_add(layer,
             (struct norm_add){
                 .in = rows, .gates = read_rows(layer, TEMPERATURES), .scale = 1, .out = rows});
}

void compress(struct layer layer, enum layer_cache which, enum tensor_role gates,
              enum tensor_role places, enum rope_kind rope, enum buffer_id out) {
    const struct layer_config *own = layer.config;
    const struct layer_state *state = cache_of(own, which);
    const struct compression compression = {
        .size = state->key_size + state->value_size,
        .ratio = state->ratio,
        .overlaps = own->latent.groups_overlap,
        .values = read_rows(layer, POOLED_VALUES),
        .gates = matrix_of(layer, gates) ? read_rows(layer, POOLED_GATES) : NULL,
        .biases = vector_of(layer, places),
        .cos_sin = rope == NO_ROPE ? NULL : read_rows(layer, cos_sin_buffer(rope)),
        .group_cos_sin = write_rows(layer, GROUP_COS_SIN),
        .state = state_of(layer, which == INDEX_CACHE ? own->compressed.recurrent_floats : 0),
        .out = write_rows(layer, out)};
    layer.device->backend->compress(layer.device->backend, &compression);
}

void use_compression(const struct model_config *config, struct layer_config *layer,
                     struct layer_state *cache) {
    if (cache->ratio > 1 && !cache->shares_kv)
        cache->recurrent_floats =
            compression_floats(cache->key_size + cache->value_size, layer->latent.groups_overlap,
                               config->ropes[MAIN_ROPE].size);
    layer->state.recurrent_floats += cache->recurrent_floats;
}

void use_temperature(struct key_reader *reader, struct layer_config *layer, size_t length) {
    struct temperature_config *temperature = &layer->attention.temperature;
    temperature->scale = key_positive(reader, "attention.temperature_scale", temperature->scale);
    length = key_size(reader, "attention.temperature_length", (int64_t)length, 0, INT32_MAX);
    key_check(reader, length || temperature->scale == 0, "must not be 0");
    temperature->length = temperature->scale > 0 ? length : 0;
}

struct norm latent_norm(struct layer layer, enum tensor_role role) {
    struct norm norm = norm_of(layer, role);
    if (layer.config->latent.epsilon > 0)
        norm.epsilon = layer.config->latent.epsilon;
    return norm;
}

void make_latent_queries(struct layer layer) {
    const struct linear inputs[] = {{.matrix = ROLE_QUERY_DOWN, .out = QUERY_LATENT},
                                    {.matrix = ROLE_QUERY_WHOLE, .out = QUERIES},
                                    {.matrix = ROLE_LATENT, .out = KEYS}};
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, inputs, COUNT_OF(inputs));
    if (!layer.config->latent.query_rank)
        return;
    normalize_start(layer, QUERY_LATENT, latent_norm(layer, ROLE_QUERY_DOWN_NORM),
                    layer.config->latent.query_rank);
    linear(layer, QUERY_LATENT, NO_ROLE, &(struct linear){.matrix = ROLE_QUERY_UP, .out = QUERIES},
           1);
}

size_t key_head_rows(struct key_reader *reader, const char *name, int64_t max) {
    size_t size = key_size(reader, name, KEY_REQUIRED, 1, max);
    key_check(reader, size % HEAD_LINEAR_ROWS == 0, "must be a multiple of 32");
    return size;
}
