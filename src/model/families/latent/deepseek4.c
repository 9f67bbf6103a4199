/* DeepSeek V4: compressed attention, hyper-connections, and experts that a table picks in the first
 * layers. V4.1 shares compressed caches and indexers among layers, and adds n-gram embeddings. */
#include "model/families/latent/latent.h"

#include "model/hf/ngrams.h"
#include "model/residual/ngram_table.h"
#include "model/residual/streams.h"

/* DeepSeek's names come first, and then transformers'. */
static const struct tensor_spec tensors[] = {
    {ROLE_EMBEDDING, "token_embd.weight", "embed.weight|embed_tokens.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_OUTPUT, "output.weight", "../head.weight|../lm_head.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "attn_norm.weight|input_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_SINKS, "attn_sinks.weight", "attn.attn_sink|self_attn.sinks", DIM_HEADS, DIM_ONE, 0},
    {ROLE_QUERY_DOWN, "attn_q_a.weight", "attn.wq_a.weight|self_attn.q_a_proj.weight", DIM_WIDTH, DIM_QUERY_RANK, 0},
    {ROLE_QUERY_DOWN_NORM, "attn_q_a_norm.weight", "attn.q_norm.weight|self_attn.q_a_norm.weight", DIM_QUERY_RANK, DIM_ONE, 0},
    {ROLE_QUERY_UP, "attn_q_b.weight", "attn.wq_b.weight|self_attn.q_b_proj.weight", DIM_QUERY_RANK, DIM_QUERIES, 0},
    {ROLE_LATENT, "attn_kv.weight", "attn.wkv.weight|self_attn.kv_proj.weight", DIM_WIDTH, DIM_LATENT, 0},
    {ROLE_LATENT_NORM, "attn_kv_a_norm.weight", "attn.kv_norm.weight|attn.norm.weight|self_attn.kv_norm.weight", DIM_LATENT, DIM_ONE, 0},
    {ROLE_GROUP_OUT, "attn_output_a.weight", "attn.wo_a.weight|self_attn.o_a_proj.weight", DIM_GROUP_HEADS, DIM_UP_VALUE, HF_UNSTACKED},
    {ROLE_ATTENTION_OUT, "attn_output_b.weight", "attn.wo_b.weight|self_attn.o_b_proj.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_COMPRESSOR_VALUE, "attn_compressor_kv.weight", "attn.compressor.wkv.weight|self_attn.compressor.kv_proj.weight", DIM_WIDTH, DIM_COMPRESSOR, 0},
    {ROLE_COMPRESSOR_GATE, "attn_compressor_gate.weight", "attn.compressor.wgate.weight|self_attn.compressor.gate_proj.weight", DIM_WIDTH, DIM_COMPRESSOR_GATES, 0},
    {ROLE_COMPRESSOR_NORM, "attn_compressor_norm.weight", "attn.compressor.norm.weight|self_attn.compressor.kv_norm.weight", DIM_ENTRY, DIM_ONE, 0},
    {ROLE_INDEX_QUERY, "indexer.attn_q_b.weight", "attn.indexer.wq_b.weight|self_attn.compressor.indexer.q_b_proj.weight", DIM_QUERY_RANK, DIM_INDEX_QUERIES, 0},
    {ROLE_INDEX_WEIGHTS, "indexer.proj.weight", "attn.indexer.weights_proj.weight|self_attn.compressor.indexer.scorer.weights_proj.weight", DIM_WIDTH, DIM_INDEX_HEADS, 0},
    {ROLE_FFN_NORM, "ffn_norm.weight", "ffn_norm.weight|post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "ffn.gate.weight|mlp.gate.weight", DIM_WIDTH, DIM_EXPERTS, TENSOR_UNBIASED},
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", "ffn.gate.bias|mlp.gate.e_score_correction_bias", DIM_EXPERTS, DIM_ONE, 0},
    {ROLE_EXPERT_TABLE, "ffn_gate_tid2eid.weight", "ffn.gate.tid2eid|mlp.gate.tid2eid", DIM_HASHED_EXPERTS, DIM_VOCABULARY, 0},
    {ROLE_EXPERT_GATE, "ffn_gate_exps.weight", "ffn.experts.#.w1.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_UP, "ffn_up_exps.weight", "ffn.experts.#.w3.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "ffn.experts.#.w2.weight|mlp.experts.down_proj", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT},
    {ROLE_SHARED_GATE, "ffn_gate_shexp.weight", "ffn.shared_experts.w1.weight|mlp.shared_experts.gate_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_UP, "ffn_up_shexp.weight", "ffn.shared_experts.w3.weight|mlp.shared_experts.up_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_DOWN, "ffn_down_shexp.weight", "ffn.shared_experts.w2.weight|mlp.shared_experts.down_proj.weight", DIM_SHARED_FFN, DIM_WIDTH, 0},
    {0},
};

static const struct tensor_spec v4_tensors[] = {
    {ROLE_OUTPUT_STREAM_MIX, "output_hc_fn.weight", "hc_head_fn|hc_head.hc_fn", DIM_ALL_STREAMS, DIM_STREAMS, 0},
    {ROLE_OUTPUT_STREAM_BIASES, "output_hc_base.weight", "hc_head_base|hc_head.hc_base", DIM_STREAMS, DIM_ONE, 0},
    {ROLE_OUTPUT_STREAM_SCALES, "output_hc_scale.weight", "hc_head_scale|hc_head.hc_scale", DIM_ONE, DIM_ONE, 0},
    {ROLE_COMPRESSOR_PLACES, "attn_compressor_ape.weight", "attn.compressor.ape|self_attn.compressor.position_bias", DIM_COMPRESSOR, DIM_RATIO, 0},
    {ROLE_INDEX_KEY, "indexer_compressor_kv.weight", "attn.indexer.compressor.wkv.weight|self_attn.compressor.indexer.kv_proj.weight", DIM_WIDTH, DIM_INDEX_POOLED, 0},
    {ROLE_INDEX_GATE, "indexer_compressor_gate.weight", "attn.indexer.compressor.wgate.weight|self_attn.compressor.indexer.gate_proj.weight", DIM_WIDTH, DIM_INDEX_POOLED, 0},
    {ROLE_INDEX_PLACES, "indexer_compressor_ape.weight", "attn.indexer.compressor.ape|self_attn.compressor.indexer.position_bias", DIM_INDEX_POOLED, DIM_RATIO, 0},
    {ROLE_INDEX_KEY_NORM, "indexer_compressor_norm.weight", "attn.indexer.compressor.norm.weight|self_attn.compressor.indexer.kv_norm.weight", DIM_INDEX_KEY, DIM_ONE, 0},
    {ROLE_MTP_PROJECTION, "nextn.eh_proj.weight", "e_proj.weight+h_proj.weight", DIM_MTP_INPUT, DIM_WIDTH, 0},
    /* llama.cpp has no names for these. Its heads lie in files of their own, as output_hc_*. */
    {ROLE_MTP_STREAM_MIX, "nextn.output_hc_fn.weight", "hc_head_fn", DIM_ALL_STREAMS, DIM_STREAMS, TENSOR_OPTIONAL},
    {ROLE_MTP_STREAM_BIASES, "nextn.output_hc_base.weight", "hc_head_base", DIM_STREAMS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_MTP_STREAM_SCALES, "nextn.output_hc_scale.weight", "hc_head_scale", DIM_ONE, DIM_ONE, TENSOR_OPTIONAL},
    {0},
};

static const struct tensor_spec v41_tensors[] = {
    {ROLE_NGRAM_TABLE, "per_layer_token_embd.weight", "engram.embed.weight", DIM_NGRAM_HEAD, DIM_NGRAM_TABLE, 0},
    {ROLE_NGRAM_KEY_VALUE, "engram_kv.weight", "engram.wkv.weight", DIM_NGRAM_ROWS, DIM_NGRAM_KEYS_VALUE, 0},
    {ROLE_NGRAM_QUERY_NORM, "engram_gate.weight", "engram.q_weight*engram.k_weight", DIM_WIDTH, DIM_STREAMS, 0},
    {ROLE_INDEX_KEY, "indexer.attn_k.weight", "attn.indexer.wk.weight", DIM_ENTRY, DIM_INDEX_KEY, 0},
    {ROLE_INDEX_KEY_NORM, "indexer.k_norm.weight", "attn.indexer.k_norm.weight", DIM_INDEX_KEY, DIM_ONE, 0},
    {0},
};

/* V4's layers have one of these, or none. Only the first kind is sparse. */
enum { SPARSE_RATIO = 4,
       HEAVY_RATIO = 128 };

/* The usual keys describe the scaling of compressed layers, but the base of the others. */
static void configure(struct key_reader *reader, struct model_config *config) {
    struct rope_config *rope = &config->ropes[MAIN_ROPE];
    config->ropes[WINDOW_ROPE] = (struct rope_config){.size = rope->size,
                                                      .base = rope->base,
                                                      .factor = 1,
                                                      .attention_factor = 1,
                                                      .adjacent_pairs = true};
    rope->base = key_positive(reader, "attention.compress_rope_freq_base", 160000);
    if (rope->yarn_magnitude == 0)
        rope->yarn_magnitude = 1;
    config->sliding_window =
        key_size(reader, "attention.sliding_window", KEY_REQUIRED, 1, INT32_MAX);
    streams_configure(reader, config, false);
    /* A file has these even if no layer uses them. */
    key_find(reader, "attention.indexer.head_count");
    key_find(reader, "attention.indexer.key_length");
    key_find(reader, "attention.indexer.top_k");
}

static void use_experts(struct key_reader *reader, const struct model_config *config,
                        struct layer_config *layer) {
    use_leading_dense_ffn(reader, config, layer);
    use_clamps(reader, layer, ACTIVATION_SILU_OF_CAPPED);
    layer->moe.is_hashed = layer->index < key_size(reader, "hash_layer_count", 0, 0, MAX_LAYERS);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_compressed_attention(reader, config, layer);
    layer->attention.normalize_heads = true;
    layer->latent.groups_overlap = layer->compressed.ratio == SPARSE_RATIO;
    key_find(reader, "attention.compress_ratios");
    key_check(reader, layer->compressed.ratio != 1, "holds a 1, which is not supported");
    if (layer->latent.groups_overlap)
        use_indexer(reader, config, layer, SPARSE_RATIO, true);
    use_compression(config, layer, &layer->compressed);
    use_compression(config, layer, &layer->index_keys);
    use_experts(reader, config, layer);
}

static void configure_v41(struct key_reader *reader, struct model_config *config) {
    configure(reader, config);
    config->streams.lags = true;
    ngrams_configure(reader, config);
}

/* One indexer lists candidate blocks, and those after it choose only among them. */
static void use_candidates(struct key_reader *reader, struct layer_config *layer) {
    struct indexer_config *indexer = &layer->indexer;
    size_t source =
        key_size(reader, "attention.indexer.candidate_source_layer", MAX_LAYERS, 0, MAX_LAYERS);
    if (layer->index < source)
        return;
    indexer->within_blocks = layer->index > source;
    indexer->block_size =
        key_size(reader, "attention.indexer.candidate_block_size", KEY_REQUIRED, 1, MAX_WIDTH);
    indexer->top_blocks = key_size(reader, "attention.indexer.candidate_top_k_blocks", KEY_REQUIRED,
                                   1, MAX_WIDTH / 2);
    key_check(reader, (indexer->top_blocks - 1) * indexer->block_size + 1 >= indexer->top,
              "leaves fewer candidates than attention.indexer.top_k");
}

static void configure_v41_layer(struct key_reader *reader, const struct model_config *config,
                                struct layer_config *layer) {
    bool stores = key_lists(reader, "attention.kv_source_layers", layer->index);
    bool chooses = key_lists(reader, "attention.indexer.source_layers", layer->index);
    key_check(reader, chooses || !stores, "must list each of attention.kv_source_layers");
    use_compressed_attention(reader, config, layer);
    if (layer->compressed.ratio) {
        use_indexer(reader, config, layer, layer->compressed.ratio, chooses);
        layer->compressed.shares_kv = !stores;
        layer->index_keys.shares_kv = chooses && !stores;
        layer->indexer.keys_from_entries = true;
        if (chooses)
            use_candidates(reader, layer);
        use_compression(config, layer, &layer->compressed);
    }
    use_ngrams(reader, config, layer);
    use_experts(reader, config, layer);
    layer->moe.routing.normalize &= layer->moe.routing.used > 1;
}

/* DeepSeek lists the ratios, and transformers the kinds of layer. */
static void read_ratios(struct hf_reader *reader) {
    uint32_t ratios[MAX_LAYERS];
    json_object *rates = hf_find(reader, "compress_rates");
    const char *const *kinds =
        NAMES("sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention");
    const size_t of_kind[] = {
        0, SPARSE_RATIO,
        hf_size(reader, kinds[2], json_object_object_get(rates, kinds[2]), HEAVY_RATIO)};
    if (hf_size(reader, kinds[1], json_object_object_get(rates, kinds[1]), SPARSE_RATIO) !=
            SPARSE_RATIO ||
        of_kind[2] == SPARSE_RATIO)
        hf_refuse_value(reader, "compress_rates", rates, "but the sparse layers' alone must be 4");
    bool has_kinds = hf_read_layer_list(reader, "layer_types", kinds, ratios);
    if (!has_kinds && !hf_read_layer_list(reader, "compress_ratios", NULL, ratios))
        hf_refuse(reader, "compress_ratios is missing");
    for (size_t i = 0; has_kinds && i < reader->hf->layers; i++)
        ratios[i] = (uint32_t)of_kind[ratios[i]];
    hf_put_array(reader, "attention.compress_ratios", META_U32, ratios, reader->hf->layers);
    reader->has_read_layer_types = true;
}

static void read_rope(struct hf_reader *reader) {
    json_object *groups = hf_find(reader, "rope_parameters");
    json_object *compressed = json_member(groups, "compress", json_type_object);
    json_object *plain = json_member(groups, "main", json_type_object);
    reader->rope_group = "compress";
    reader->hf->rope_size = hf_get_count(reader, "qk_rope_head_dim");
    hf_read_rope(reader);
    json_object *theta = compressed ? json_object_object_get(compressed, "rope_theta")
                                    : hf_find(reader, "compress_rope_theta");
    hf_put_number(reader, "attention.compress_rope_freq_base",
                  hf_number(reader, "compress_rope_theta", theta, 160000));
    if (plain)
        hf_put_number(
            reader, "rope.freq_base",
            hf_number(reader, "rope_theta", json_object_object_get(plain, "rope_theta"), 1e4));
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("head_dim": 512, "num_key_value_heads": 1,
                           "partial_rotary_factor": 0.125, "max_position_embeddings": 1048576,
                           "n_shared_experts": 1, "scoring_func": "sqrtsoftplus",
                           "routed_scaling_factor": 1.5, "swiglu_limit": 10,
                           "tie_word_embeddings": false));
    hf_require(reader, JSON("gate_temp": 1, "n_shared_experts": 1));
    hf_read_sizes(reader);
    read_rope(reader);
    read_ratios(reader);
    hf_copy_size(reader, "sliding_window", "attention.sliding_window", 128);
    hf_copy_size(reader, "q_lora_rank", "attention.q_lora_rank", 0);
    hf_copy_size(reader, "o_groups", "attention.output_group_count", 8);
    hf_copy_size(reader, "o_lora_rank", "attention.output_lora_rank", 0);
    hf_read_indexer(reader);
    hf_read_hyper_connections(reader);
    hf_read_routed_experts(reader);
    hf_put_size(reader, "expert_shared_count", 1);
    hf_read_swiglu_limit(reader);
}

static void read_v4(struct hf_reader *reader) {
    read_hf_config(reader);
    size_t hashed =
        hf_find(reader, "num_hash_layers") ? hf_get_count(reader, "num_hash_layers") : 3;
    hf_put_size(reader, "hash_layer_count",
                hf_count_leading(reader, "mlp_layer_types", NAMES("hash_moe", "moe"), hashed));
    hf_put_mtp_item(reader, "attention.compress_ratios", 0);
    hf_put_size(reader, "embedding_length_out",
                reader->hf->width * hf_get_size(reader, "hc_mult", 4));
}

static void read_v41(struct hf_reader *reader) {
    read_hf_config(reader);
    hf_put_size(reader, "hash_layer_count", hf_get_count(reader, "num_hash_layers"));
    uint32_t layers[MAX_LAYERS];
    hf_put_array(reader, "attention.kv_source_layers", META_U32, layers,
                 hf_get_layers(reader, "kv_source_layer_ids", 0, layers));
    hf_put_array(reader, "attention.indexer.source_layers", META_U32, layers,
                 hf_get_layers(reader, "index_source_layer_ids", 0, layers));
    json_object *source = hf_find(reader, "candidate_source_layer_id");
    if (source && json_number(source) != -1) {
        hf_put(reader, "attention.indexer.candidate_source_layer", META_I32,
               &(int32_t){(int32_t)hf_get_count(reader, "candidate_source_layer_id")});
        hf_copy_size(reader, "candidate_topk_blocks", "attention.indexer.candidate_top_k_blocks",
                     0);
        hf_copy_size(reader, "candidate_block_size", "attention.indexer.candidate_block_size", 0);
    }
    hf_read_engrams(reader);
}

/* Only the tokens of images have a bias of their own for routing. */
#define V4_FAMILY                                                                               \
    .norm_epsilon = 1e-6f, .rope_base = 1e4f, .rope_adjacent_pairs = true, .has_experts = true, \
    .routing = {.gating = GATING_ROOT_SOFTPLUS, .normalize = true},                             \
    .companions = NAMES("_vl", "aligner.")

const struct family deepseek4_family = {
    .name = "deepseek4",
    .tables = {v4_tensors, tensors, hyper_connection_tensors, decoder_tensors, mtp_tensors},
    V4_FAMILY,
    .mtp_takes_raw_rows = true,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("deepseek_v4"),
    .hf_read_config = read_v4,
};

const struct family deepseek41_family = {
    .name = "deepseek41",
    .tables = {v41_tensors, tensors, hyper_connection_tensors, decoder_tensors},
    V4_FAMILY,
    .configure = configure_v41,
    .configure_layer = configure_v41_layer,
    .hf_model_types = NAMES("deepseek_v41", "deepseek_v41_text"),
    .hf_read_config = read_v41,
};
