/* Multi-head latent attention (MLA). The cache has one latent vector for all heads, from which each
 * head's key and value would be projected. Those projections are absorbed instead: queries are
 * taken to the latent space, and results back from it. Prompts do the same, for the same bits. */
#include "model/mixers/indexer.h"

#include "base/memory.h"
#include "base/portable_math.h"

#include <math.h>

/* The models' code leaves the norms on the latents at their default. */
#define LATENT_EPSILON 1e-6f

/* [width] -> [heads x key size] -> [heads x latent size] -> [heads x value size] */
static void run(struct layer layer) {
    const struct layer_config *own = layer.config;
    size_t heads = own->state.heads, turning = own->state.key_size;
    size_t latent_step = own->state.value_size + turning;
    make_latent_queries(layer);
    run_indexer(layer);
    apply_temperature(layer, QUERIES);
    head_linear(layer, QUERIES, ROLE_KEY_UP, LATENT_HEADS,
                (struct head_linear){.heads = heads,
                                     .in_step = own->latent.key_size + turning,
                                     .out_step = latent_step,
                                     .carried = turning});
    struct attention attention = attention_over(layer, MAIN_CACHE, own->attention.rope);
    attention.queries = attention.out = update_rows(layer, LATENT_HEADS);
    attention.keys = read_rows(layer, KEYS);
    attention.key_norm = latent_norm(layer, ROLE_LATENT_NORM);
    attention.rope_column = own->state.value_size;
    layer.device->backend->attend(layer.device->backend, &attention);
    head_linear(layer, LATENT_HEADS, ROLE_VALUE_UP, MIXED,
                (struct head_linear){
                    .heads = heads, .in_step = latent_step, .out_step = own->latent.value_size});
}

static const struct sublayer latent_mixer = {
    .name = "latent attention",
    .roles = ROLES(MIXER_NORMS, LATENT_ROLES, ROLE_QUERY_WHOLE, ROLE_LATENT_UP, ROLE_KEY_UP,
                   ROLE_VALUE_UP, INDEXER_ROLES, ROLE_ATTENTION_OUT),
    .buffers = BUFFER_USES(LATENT_BUFFERS, {MIXED, DIM_ATTENDED}),
    .run = run,
    .output = MIXED,
    .output_matrix = ROLE_ATTENTION_OUT,
    .gpu_lacks = "latent attention",
};

/* Early files have the sizes of the heads under the usual keys. Later ones have those of the cache
 * there. */
static const char *head_key(struct key_reader *reader, const char *own, const char *usual) {
    key_find(reader, usual);
    return key_find(reader, own) ? own : usual;
}

void use_latent_attention(struct key_reader *reader, const struct model_config *config,
                          struct layer_config *layer) {
    const struct rope_config *rope = &config->ropes[MAIN_ROPE];
    struct latent_config *latent = &layer->latent;
    int64_t turning = (int64_t)rope->size;
    layer->state = (struct layer_state){
        .heads = key_layer_size(reader, "attention.head_count", layer->index, KEY_REQUIRED, 1,
                                MAX_HEADS),
        .kv_heads = 1,
        .key_size = rope->size,
        .value_size = key_head_rows(reader, "attention.kv_lora_rank", MAX_HEAD_SIZE - turning),
        .latent = true};
    key_find(reader, "attention.head_count_kv");
    latent->epsilon = LATENT_EPSILON;
    latent->query_rank = key_size(reader, "attention.q_lora_rank", 0, 0, MAX_WIDTH);
    size_t head_size =
        key_size(reader, head_key(reader, "attention.key_length_mla", "attention.key_length"),
                 (int64_t)config->head_size, turning + 1, MAX_HEAD_SIZE);
    latent->key_size = head_size - rope->size;
    const char *value_key =
        head_key(reader, "attention.value_length_mla", "attention.value_length");
    /* llama.cpp's files for MiniCPM3 have neither. */
    latent->value_size = key_find(reader, value_key)
                             ? key_head_rows(reader, value_key, MAX_HEAD_SIZE)
                             : config->width / config->heads;
    key_check(reader, latent->value_size && latent->value_size % HEAD_LINEAR_ROWS == 0,
              "must be a multiple of 32");
    /* YaRN sharpens the whole score here, and not only the part that turns. */
    double sharpening = 1 + key_positive(reader, "rope.scaling.yarn_log_multiplier", 0) *
                                portable_log(fmax(rope->factor, 1));
    layer->attention.scale = (float)(sharpening * sharpening / sqrt((double)head_size));
    layer->attention.rope = rope->size ? MAIN_ROPE : NO_ROPE;
    use_temperature(reader, layer, rope->original_context);
    layer->mixer = &latent_mixer;
}
