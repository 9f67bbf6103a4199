/* Softmax attention over a KV cache: multi-head or grouped-query (GQA), full or sliding-window. */
#include "model/mixers/indexer.h"

#include "base/memory.h"

static void normalize_all_heads(struct layer layer, enum buffer_id buffer, enum tensor_role norm,
                                size_t heads) {
    size_t size = layer.config->state.key_size;
    if (vector_of(layer, norm))
        norm_add(layer, (struct norm_add){.in = read_rows(layer, buffer),
                                          .width = heads * size,
                                          .part = layer.config->attention.norms_by_head ? size : 0,
                                          .norm = norm_of(layer, norm),
                                          .scale = 1,
                                          .out = update_rows(layer, buffer)});
}

/* An MTP head's one layer reads a prompt only for its keys and values. */
static bool only_stores(struct layer layer) {
    return layer.forward->mtp.given && !layer.device->batch.output_count;
}

static void make_heads(struct layer layer) {
    const struct layer_config *own = layer.config;
    const struct linear inputs[] = {{.matrix = ROLE_QUERY, .out = QUERIES},
                                    {.matrix = ROLE_KEY, .out = KEYS},
                                    {.matrix = ROLE_VALUE, .out = VALUES},
                                    {.matrix = ROLE_HEAD_GATE, .out = HEAD_GATES}};
    size_t skipped = only_stores(layer);
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, inputs + skipped, COUNT_OF(inputs) - skipped);
    normalize_all_heads(layer, QUERIES, ROLE_QUERIES_NORM, own->state.heads);
    normalize_all_heads(layer, KEYS, ROLE_KEYS_NORM, own->state.kv_heads);
    if (own->attention.value_scale > 0)
        scale_rows(layer, VALUES, own->attention.value_scale);
    apply_temperature(layer, QUERIES);
}

static void gate_results(struct layer layer) {
    const struct layer_state *state = &layer.config->state;
    const struct linear gate = {.matrix = ROLE_ATTENTION_GATE,
                                .out = MIXED,
                                .combine = COMBINE_MULTIPLY,
                                .activation = ACTIVATION_SIGMOID};
    if (matrix_of(layer, ROLE_ATTENTION_GATE))
        linear(layer, HIDDEN, ROLE_ATTENTION_NORM, &gate, 1);
    if (matrix_of(layer, ROLE_HEAD_GATE))
        norm_add(layer, (struct norm_add){.in = read_rows(layer, MIXED),
                                          .width = state->heads * state->value_size,
                                          .part = state->value_size,
                                          .gates = read_rows(layer, HEAD_GATES),
                                          .gate_activation = ACTIVATION_SIGMOID,
                                          .scale = 1,
                                          .out = update_rows(layer, MIXED)});
}

/* [width] -> queries, keys and values -> [heads x value size] */
static void run(struct layer layer) {
    const struct layer_config *own = layer.config;
    make_heads(layer);
    if (has_stopped(layer.forward))
        return;
    run_indexer(layer);
    struct attention attention = attention_over(layer, MAIN_CACHE, own->attention.rope);
    attention.queries = only_stores(layer) ? NULL : read_rows(layer, QUERIES);
    if (!own->state.shares_kv) {
        attention.keys = read_rows(layer, KEYS);
        attention.values = read_rows(layer, matrix_of(layer, ROLE_VALUE) ? VALUES : KEYS);
    }
    attention.query_norm = norm_of(layer, ROLE_QUERY_NORM);
    attention.key_norm = norm_of(layer, ROLE_KEY_NORM);
    if (own->attention.normalize_heads)
        attention.query_norm = attention.key_norm = bare_norm(layer);
    attention.normalize_values = own->attention.normalize_values;
    attention.gated = own->attention.gated;
    attention.sinks = vector_of(layer, ROLE_SINKS);
    attention.slopes = layer.device->weights->slopes;
    attention.balance = layer.device->weights->layers[own->index].balance;
    attention.bidirectional = config_of(layer)->is_encoder;
    attention.unmasks_blocks = own->attention.unmasks_images;
    attention.score_cap = own->attention.score_cap;
    attention.chunked = own->attention.chunked;
    attention.out = write_rows(layer, MIXED);
    layer.device->backend->attend(layer.device->backend, &attention);
    gate_results(layer);
}

static const struct sublayer attention_mixer = {
    .name = "attention",
    .roles = ROLES(MIXER_NORMS, ROLE_QKV, ROLE_QUERY, ROLE_QUERY_NORM, ROLE_KEY, ROLE_KEY_NORM,
                   ROLE_VALUE, ROLE_QUERIES_NORM, ROLE_KEYS_NORM, ROLE_SINKS, ROLE_ATTENTION_GATE,
                   ROLE_HEAD_GATE, INDEXER_ROLES, ROLE_ATTENTION_OUT),
    .buffers = BUFFER_USES({QUERIES, DIM_QUERIES}, {KEYS, DIM_KEYS}, {VALUES, DIM_VALUES},
                           {TEMPERATURES, DIM_TEMPERATURE}, {HEAD_GATES, DIM_HEADS},
                           INDEXER_BUFFERS, {MIXED, DIM_ATTENDED}),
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
