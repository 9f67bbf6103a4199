/* Tiny models with each kind of layer and of state beyond the plain decoder's. */
#ifndef QUERN_TESTS_TINY_KINDS_H
#define QUERN_TESTS_TINY_KINDS_H

#include "tiny_model.h"

enum { TINY_WINDOW = 70 };

static const char *const mixed_types[] = {"Q8_0", "Q4_0", "F16", "Q5_1", NULL};

/* clang-format off */
#define DELTA_KEYS {"full_attention_interval", 2}, {"ssm.conv_kernel", 4}, {"ssm.state_size", 16}, \
                   {"ssm.group_count", 1}, {"ssm.time_step_rank", 2}
#define EXPERT_KEYS {"expert_count", 6}, {"expert_used_count", 3}
#define LIST(...) (const uint32_t[]){__VA_ARGS__}, sizeof (uint32_t[]){__VA_ARGS__} / sizeof(uint32_t)
#define EVERY_OTHER_WINDOW {"attention.sliding_window_pattern", 2}

static const struct recipe shared_expert = {"qwen2moe", 32, 32, 2, 1, 16, .types = mixed_types,
    .keys = {EXPERT_KEYS, {"expert_feed_forward_length", 64}}};
static const struct recipe grouped_experts = {"llama", 36, 43, 3, 1, 12, .types = float_types,
    .keys = {EXPERT_KEYS, {"expert_group_count", 3}, {"expert_group_used_count", 2},
             {"expert_gating_func", 2}}};
static const struct recipe delta_nets = {"qwen35", 32, 32, 2, 1, 16, .types = mixed_types,
    .keys = {DELTA_KEYS, {"block_count", 3}}};
static const struct recipe mixed_windows = {"gemma3", 32, 32, 2, 1, 16, TINY_WINDOW, mixed_types,
    .keys = {EVERY_OTHER_WINDOW}};
static const struct recipe sinks_and_q8_0 = {"gpt-oss", 32, 32, 2, 1, 64, TINY_WINDOW, mixed_types,
    .keys = {EXPERT_KEYS}, .cache_type = "q8_0"};
static const struct recipe shared_caches = {"gemma4", 32, 32, 2, 1, 32, TINY_WINDOW, mixed_types,
    .keys = {EVERY_OTHER_WINDOW, {"block_count", 4}, {"attention.shared_kv_layers", 2},
             {"attention.key_length_swa", 16}, {"embedding_length_per_layer_input", 8},
             {"expert_count", 3}, {"expert_used_count", 2}}};
static const struct recipe learned_positions = {"gpt2", 32, 32, 2, 2, 16, .types = mixed_types};
static const struct recipe parallel_layers = {"phi2", 32, 32, 2, 2, 16, .types = mixed_types};
static const struct recipe dense_then_experts = {"glm4moe", 32, 64, 2, 1, 16, .types = mixed_types,
    .keys = {EXPERT_KEYS, {"block_count", 3}, {"leading_dense_block_count", 1},
             {"expert_shared_count", 2}, {"expert_feed_forward_length", 32}},
    .layer_keys = {{"expert_used_count", LIST(0, 4, 2)}}};
static const struct recipe wide_values = {"llama", 32, 32, 2, 1, 16, .types = mixed_types,
    .keys = {{"attention.value_length", 48}}};
/* Three shapes of KV cache, a linear mixer, and layers with no mixer, no FFN or neither. */
static const struct recipe uneven_layers = {"deci", 32, 32, 4, 1, 16, .types = mixed_types,
    .keys = {{"block_count", 7}},
    .layer_keys = {{"attention.head_count",    LIST( 4, 4, 0,  4, 2,  4,  0)},
                   {"attention.head_count_kv", LIST( 2, 4, 0,  0, 1,  2,  0)},
                   {"feed_forward_length",     LIST(32, 0, 0, 64, 32, 96, 32)}}};

#define SHARED_KEYS EXPERT_KEYS, {"expert_shared_count", 1}, {"expert_feed_forward_length", 32}
#define LATENT_KEYS {"attention.kv_lora_rank", 64}, {"attention.value_length", 64}, \
    {"attention.q_lora_rank", 32}, {"attention.key_length_mla", 48}, {"attention.value_length_mla", 32}
#define INDEXER_KEYS(top) {"attention.indexer.head_count", 3}, {"attention.indexer.key_length", 32}, \
    {"attention.indexer.top_k", top}
#define STREAM_KEYS {"hyper_connection.count", 4}, {"hyper_connection.sinkhorn_iterations", 5}
#define COMPRESSED_KEYS SHARED_KEYS, STREAM_KEYS, INDEXER_KEYS(9), {"rope.dimension_count", 16}, \
    {"attention.q_lora_rank", 32}, {"attention.output_group_count", 2}, {"attention.output_lora_rank", 32}

static const struct recipe chunks = {"llama4", 32, 32, 2, 1, 16, TINY_WINDOW, mixed_types,
    .keys = {EVERY_OTHER_WINDOW, {"expert_count", 3}, {"expert_used_count", 1},
             {"attention.temperature_length", 50}}};
static const struct recipe short_convolutions = {"lfm2", 32, 32, 2, 1, 16, .types = mixed_types,
    .keys = {{"shortconv.l_cache", 3}}, .layer_keys = {{"attention.head_count_kv", LIST(0, 1)}}};
static const struct recipe state_spaces = {"nemotron_h", 32, 32, 2, 1, 16, .types = mixed_types,
    .keys = {{"block_count", 3}, {"ssm.time_step_rank", 4}, {"ssm.inner_size", 64},
             {"ssm.group_count", 2}, {"ssm.state_size", 24}, {"ssm.conv_kernel", 4}},
    .layer_keys = {{"attention.head_count_kv", LIST(0, 1, 0)}, {"feed_forward_length", LIST(0, 0, 32)}}};
static const struct recipe sparse_latents = {"deepseek32", 32, 32, 3, 1, 80, .types = mixed_types,
    .keys = {SHARED_KEYS, LATENT_KEYS, INDEXER_KEYS(40), {"rope.dimension_count", 16}}};
static const struct recipe kda_and_pooled_keys = {"glm5-next", 32, 32, 2, 1, 64, .types = mixed_types,
    .keys = {SHARED_KEYS, LATENT_KEYS, INDEXER_KEYS(40), STREAM_KEYS, {"block_count", 3},
             {"rope.dimension_count", 0}, {"attention.indexer.kpool", 4}, {"kda.head_dim", 16},
             {"ssm.conv_kernel", 4}, {"leading_dense_block_count", 2}},
    .layer_keys = {{"attention.head_count_kv", LIST(0, 1, 1)}, {"attention.indexer.types", LIST(1, 1, 0)}},
    .cache_type = "q8_0"};
static const struct recipe compressed_caches = {"deepseek4", 32, 32, 2, 1, 32, TINY_WINDOW, mixed_types,
    .keys = {COMPRESSED_KEYS, {"hash_layer_count", 1}},
    .layer_keys = {{"attention.compress_ratios", LIST(4, 16)}}};
static const struct recipe shared_entries = {"deepseek41", 32, 32, 2, 1, 32, TINY_WINDOW, mixed_types,
    .keys = {COMPRESSED_KEYS, {"block_count", 3}, {"attention.indexer.candidate_source_layer", 0},
             {"attention.indexer.candidate_top_k_blocks", 4}, {"attention.indexer.candidate_block_size", 4}},
    .layer_keys = {{"attention.compress_ratios", LIST(2, 2, 2)}, {"attention.kv_source_layers", LIST(0)},
                   {"attention.indexer.source_layers", LIST(0, 2)}}};
static const struct recipe streams_and_ngrams = {"qwen4exp", 32, 32, 2, 1, 32, .types = mixed_types,
    .keys = {DELTA_KEYS, EXPERT_KEYS, INDEXER_KEYS(40), {"hyper_connection.count", 4},
             {"hyper_connection.low_rank", 8}, {"ple.ngram_size", 3}, {"ple.heads_per_ngram", 1},
             {"embedding_length_per_layer_input", 32}, {"ple.conv_kernel", 4}, {"ple.eos_token_id", 7}},
    .layer_keys = {{"attention.compress_ratios", LIST(0, 4)}, {"ple.layers", LIST(0)},
                   {"ple.head_vocab_sizes", LIST(11, 13)}, {"ple.head_offsets", LIST(0, 11)},
                   {"ple.layer_multipliers", LIST(7919, 104729, 1299709)}}};
/* clang-format on */

/* Runs a test with each recipe as its state. */
#define WITH_KIND(test, recipe)                                                                    \
    { #test ": " #recipe, test, NULL, NULL, (void *)&(recipe) }
#define WITH_EACH_KIND(test)                                                                       \
    WITH_KIND(test, shared_expert), WITH_KIND(test, grouped_experts), WITH_KIND(test, delta_nets), \
        WITH_KIND(test, mixed_windows), WITH_KIND(test, sinks_and_q8_0),                           \
        WITH_KIND(test, shared_caches), WITH_KIND(test, learned_positions),                        \
        WITH_KIND(test, parallel_layers), WITH_KIND(test, dense_then_experts),                     \
        WITH_KIND(test, wide_values), WITH_KIND(test, uneven_layers), WITH_KIND(test, chunks),     \
        WITH_KIND(test, short_convolutions), WITH_KIND(test, state_spaces),                        \
        WITH_KIND(test, sparse_latents), WITH_KIND(test, kda_and_pooled_keys),                     \
        WITH_KIND(test, compressed_caches), WITH_KIND(test, shared_entries),                       \
        WITH_KIND(test, streams_and_ngrams)

static inline struct recipe recipe_of(void **state) {
    return *(const struct recipe *)*state;
}

#endif
