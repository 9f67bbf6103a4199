/* DeepSeek V4's attention. One softmax spans a short sliding window and a cache of entries, each
 * pooled from several positions. All heads share one latent, which is both key and value. */
#include "model/mixers/indexer.h"

#include "base/memory.h"

#include <math.h>

/* Into ENTRIES, before RoPE. */
static void make_entries(struct layer layer) {
    const struct layer_state *cache = &layer.config->compressed;
    bool pools = cache->ratio > 1;
    const struct linear linears[] = {
        {.matrix = ROLE_COMPRESSOR_VALUE, .out = pools ? POOLED_VALUES : ENTRIES},
        {.matrix = ROLE_COMPRESSOR_GATE, .out = POOLED_GATES}};
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, linears, COUNT_OF(linears));
    if (pools)
        compress(layer, COMPRESSED_CACHE, ROLE_COMPRESSOR_GATE, ROLE_COMPRESSOR_PLACES,
                 layer.config->attention.rope, ENTRIES);
    normalize_start(layer, ENTRIES, norm_of(layer, ROLE_COMPRESSOR_NORM), cache->value_size);
}

static void attend(struct layer layer, enum layer_cache which) {
    const struct layer_config *own = layer.config;
    struct attention attention = attention_over(layer, which, own->attention.rope);
    attention.queries = read_rows(layer, QUERIES);
    if (own->attention.normalize_heads)
        attention.query_norm = bare_norm(layer);
    if (which == MAIN_CACHE) {
        attention.keys = read_rows(layer, KEYS);
        attention.key_norm = norm_of(layer, ROLE_LATENT_NORM);
        attention.sinks = vector_of(layer, ROLE_SINKS);
    } else if (!own->compressed.shares_kv) {
        attention.keys = read_rows(layer, ENTRIES);
    }
    attention.rope_column =
        own->state.value_size - config_of(layer)->ropes[own->attention.rope].size;
    attention.unrotates = true;
    attention.resumes = which == COMPRESSED_CACHE;
    attention.pauses = !attention.resumes && own->compressed.kv_heads;
    attention.totals = update_rows(layer, SOFTMAX_TOTALS);
    attention.out = update_rows(layer, LATENT_HEADS);
    layer.device->backend->attend(layer.device->backend, &attention);
}

/* [width] -> [heads x latent size] -> [groups x rank] */
static void run(struct layer layer) {
    const struct layer_config *own = layer.config;
    bool has_entries = own->compressed.kv_heads && !own->compressed.shares_kv;
    make_latent_queries(layer);
    attend(layer, MAIN_CACHE);
    /* An indexer that pools its own keys does so in ENTRIES too. */
    if (!own->indexer.keys_from_entries)
        run_indexer(layer);
    if (has_entries)
        make_entries(layer);
    if (own->indexer.keys_from_entries)
        run_indexer(layer);
    if (own->compressed.kv_heads)
        attend(layer, COMPRESSED_CACHE);
    size_t groups = own->latent.output_groups;
    head_linear(layer, LATENT_HEADS, ROLE_GROUP_OUT, MIXED,
                (struct head_linear){.heads = groups,
                                     .in_step = own->state.heads / groups * own->state.value_size,
                                     .out_step = own->latent.value_size});
}

static const struct sublayer compressed_mixer = {
    .name = "compressed attention",
    .roles = ROLES(MIXER_NORMS, LATENT_ROLES, ROLE_SINKS, ROLE_COMPRESSOR_VALUE,
                   ROLE_COMPRESSOR_GATE, ROLE_COMPRESSOR_PLACES, ROLE_COMPRESSOR_NORM,
                   INDEXER_ROLES, ROLE_GROUP_OUT, ROLE_ATTENTION_OUT),
    .buffers = BUFFER_USES(LATENT_BUFFERS, {POOLED_VALUES, DIM_COMPRESSOR},
                           {POOLED_GATES, DIM_COMPRESSOR_GATES}, {ENTRIES, DIM_ENTRY},
                           {SOFTMAX_TOTALS, DIM_SOFTMAX_TOTALS}, {MIXED, DIM_ATTENDED}),
    .run = run,
    .output = MIXED,
    .output_matrix = ROLE_ATTENTION_OUT,
    .gpu_lacks = "compressed attention",
};

void use_compressed_attention(struct key_reader *reader, const struct model_config *config,
                              struct layer_config *layer) {
    struct latent_config *latent = &layer->latent;
    size_t size = key_head_rows(reader, "attention.key_length", MAX_HEAD_SIZE);
    key_require(reader, "attention.value_length", (double)size);
    key_require(reader, "attention.head_count_kv", 1);
    layer->state = (struct layer_state){
        .heads = config->heads, .kv_heads = 1, .value_size = size, .latent = true};
    size_t ratio = key_layer_size(reader, "attention.compress_ratios", layer->index, KEY_REQUIRED,
                                  0, MAX_RATIO);
    if (ratio) {
        layer->compressed = layer->state;
        layer->compressed.ratio = ratio;
    }
    layer->state.window = config->sliding_window;
    latent->query_rank = key_size(reader, "attention.q_lora_rank", KEY_REQUIRED, 1, MAX_WIDTH);
    latent->key_size = size;
    latent->value_size =
        key_head_rows(reader, "attention.output_lora_rank", MAX_WIDTH / MAX_HEADS * 8);
    latent->output_groups =
        key_size(reader, "attention.output_group_count", KEY_REQUIRED, 1, MAX_HEADS);
    key_check(reader, config->heads % latent->output_groups == 0, "must divide the heads");
    layer->attention.scale = 1 / sqrtf((float)size);
    layer->attention.rope = ratio ? MAIN_ROPE : WINDOW_ROPE;
    layer->mixer = &compressed_mixer;
}
