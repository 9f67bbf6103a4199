/* Softmax attention over a KV cache: multi-head or grouped-query (GQA), full or sliding-window. */
#include "model/mixers/mixers.h"

#include "base/memory.h"
#include "model/layer.h"

#include <math.h>

/* [width] -> queries, keys and values -> [heads x value size] */
static void run(struct layer layer) {
    const struct layer_config *own = layer.config;
    const struct linear qkv[] = {{.matrix = ROLE_QUERY, .out = QUERIES},
                                 {.matrix = ROLE_KEY, .out = KEYS},
                                 {.matrix = ROLE_VALUE, .out = VALUES}};
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, qkv, COUNT_OF(qkv));

    float usual_scale = 1 / sqrtf((float)own->state.key_size);
    const struct attention attention = {
        .queries = read_rows(layer, QUERIES),
        .keys = own->state.shares_kv ? NULL : read_rows(layer, KEYS),
        .values = own->state.shares_kv
                      ? NULL
                      : read_rows(layer, matrix_of(layer, ROLE_VALUE) ? VALUES : KEYS),
        .query_norm = norm_of(layer, ROLE_QUERY_NORM),
        .key_norm = norm_of(layer, ROLE_KEY_NORM),
        .normalize_values = own->attention.normalize_values,
        .gated = own->attention.gated,
        .rope_cos_sin = own->attention.rope == NO_ROPE
                            ? NULL
                            : read_rows(layer, cos_sin_buffer(own->attention.rope)),
        .adjacent_pairs = config_of(layer)->family->rope_adjacent_pairs,
        .sinks = vector_of(layer, ROLE_SINKS),
        .slopes = layer.device->weights->slopes,
        .balance = layer.device->weights->layers[own->index].balance,
        .bidirectional = config_of(layer)->is_encoder,
        .cache = own->cache,
        .layer = own->kv_slot - layer.device->weights->slots[own->cache].first,
        .scale = own->attention.scale > 0 ? own->attention.scale : usual_scale,
        .out = write_rows(layer, MIXED),
    };
    layer.device->backend->attend(layer.device->backend, &attention);
}

static const struct sublayer attention_mixer = {
    .name = "attention",
    .roles = ROLES(MIXER_NORMS, ROLE_QKV, ROLE_QUERY, ROLE_QUERY_NORM, ROLE_KEY, ROLE_KEY_NORM,
                   ROLE_VALUE, ROLE_SINKS, ROLE_ATTENTION_OUT),
    .buffers = BUFFER_USES({QUERIES, DIM_QUERIES}, {KEYS, DIM_KEYS}, {VALUES, DIM_VALUES},
                           {MIXED, DIM_ATTENDED}),
    .run = run,
    .output = MIXED,
    .output_matrix = ROLE_ATTENTION_OUT,
};

static size_t window_of(struct key_reader *reader, const struct model_config *config, size_t layer,
                        size_t period) {
    static const char key[] = "attention.sliding_window_pattern";
    if (!config->sliding_window)
        return 0;
    const struct meta_entry *pattern = key_find(reader, key);
    if (pattern && pattern->is_array)
        return key_layer_size(reader, key, layer, 0, 0, 1) * config->sliding_window;
    period = key_size(reader, key, (int64_t)period, 0, INT32_MAX);
    return !period || (layer + 1) % period ? config->sliding_window : 0;
}

void use_mixed_attention(struct key_reader *reader, const struct model_config *config,
                         struct layer_config *layer, size_t period) {
    size_t window = window_of(reader, config, layer->index, period);
    /* Ollama may give full layers a count of their own. */
    static const char global_key[] = "attention.global_head_count_kv";
    bool is_apart = key_find(reader, global_key) && !window;
    struct layer_state *state = &layer->state;
    state->heads =
        key_layer_size(reader, "attention.head_count", layer->index, KEY_REQUIRED, 1, MAX_HEADS);
    key_check(reader, !config->alibi || state->heads == config->heads,
              "differs among layers, which ALiBi does not allow");
    state->kv_heads = key_layer_size(reader, is_apart ? global_key : "attention.head_count_kv",
                                     layer->index, (int64_t)state->heads, 1, (int64_t)state->heads);
    if (reader->ok && state->heads % state->kv_heads)
        reader->ok = FAIL(reader->error, "%s is %zu, which does not divide the %zu heads",
                          reader->key, state->kv_heads, state->heads);
    state->key_size = config->head_size;
    state->value_size =
        key_size(reader, "attention.value_length", (int64_t)config->head_size, 2, MAX_HEAD_SIZE);
    state->window = window;
    layer->attention.rope = window && config->ropes[WINDOW_ROPE].size ? WINDOW_ROPE : MAIN_ROPE;
    layer->attention.scale = key_positive(reader, "attention.scale", 0);
    layer->mixer = &attention_mixer;
}

void use_attention(struct key_reader *reader, const struct model_config *config,
                   struct layer_config *layer) {
    use_mixed_attention(reader, config, layer, 0);
}
