/* Qwen3.8-Flash-Next and Qwen4: Qwen3.5's layers on several gated residual streams, with a sparse
 * indexer in each attention layer, and a table of n-gram embeddings. */
#include "model/families/hybrid/qwen35.h"

#include "model/hf/ngrams.h"
#include "model/residual/ngram_table.h"
#include "model/residual/streams.h"

#define STREAM_NORM (HF_ADD_ONE | HF_RESHAPE)

/* The streams' norms take the place of the usual ones. */
static const struct tensor_spec tensors[] = {
    {WITHOUT(ROLE_OUTPUT_NORM)},
    {WITHOUT(ROLE_ATTENTION_NORM)},
    {WITHOUT(ROLE_FFN_NORM)},
    {ROLE_OUTPUT_STREAM_NORM, "output_hc_norm.weight", "hyper_connection_mixer.hc_norm.weight", DIM_WIDTH, DIM_STREAMS, STREAM_NORM},
    {ROLE_OUTPUT_STREAM_DOWN, "output_hc_down.weight", "hyper_connection_mixer.input_mix_weight_down.weight", DIM_ALL_STREAMS, DIM_STREAM_RANK, 0},
    {ROLE_OUTPUT_STREAM_UP, "output_hc_up.weight", "hyper_connection_mixer.input_mix_weight_up.weight", DIM_STREAM_RANK, DIM_ALL_STREAMS, 0},
    {ROLE_MIXER_STREAM_NORM, "hc_attn_norm.weight", "attn_hyper_connection.hc_norm.weight", DIM_WIDTH, DIM_STREAMS, STREAM_NORM},
    {ROLE_MIXER_STREAM_DOWN_INJECT, "hc_attn_down_inject.weight", NULL, DIM_ALL_STREAMS, DIM_STREAM_DOWN_INJECT, TENSOR_OPTIONAL},
    {ROLE_MIXER_STREAM_DOWN, "hc_attn_down.weight", "attn_hyper_connection.input_mix_weight_down.weight", DIM_ALL_STREAMS, DIM_STREAM_RANK, 0},
    {ROLE_MIXER_STREAM_INJECT, "hc_attn_inject.weight", "attn_hyper_connection.block_inject_weight.weight", DIM_ALL_STREAMS, DIM_STREAMS, 0},
    {ROLE_MIXER_STREAM_UP, "hc_attn_up.weight", "attn_hyper_connection.input_mix_weight_up.weight", DIM_STREAM_RANK, DIM_ALL_STREAMS, 0},
    {ROLE_FFN_STREAM_NORM, "hc_ffn_norm.weight", "mlp_hyper_connection.hc_norm.weight", DIM_WIDTH, DIM_STREAMS, STREAM_NORM},
    {ROLE_FFN_STREAM_DOWN_INJECT, "hc_ffn_down_inject.weight", NULL, DIM_ALL_STREAMS, DIM_STREAM_DOWN_INJECT, TENSOR_OPTIONAL},
    {ROLE_FFN_STREAM_DOWN, "hc_ffn_down.weight", "mlp_hyper_connection.input_mix_weight_down.weight", DIM_ALL_STREAMS, DIM_STREAM_RANK, 0},
    {ROLE_FFN_STREAM_INJECT, "hc_ffn_inject.weight", "mlp_hyper_connection.block_inject_weight.weight", DIM_ALL_STREAMS, DIM_STREAMS, 0},
    {ROLE_FFN_STREAM_UP, "hc_ffn_up.weight", "mlp_hyper_connection.input_mix_weight_up.weight", DIM_STREAM_RANK, DIM_ALL_STREAMS, 0},
    {ROLE_NGRAM_TABLE, "per_layer_token_embd.weight", "ple.ple_embedding.ngram_embedding.shard_#.weight|ple.ple_embedding.ngram_embedding.weight", DIM_NGRAM_HEAD, DIM_NGRAM_TABLE, 0},
    {ROLE_NGRAM_KEY, "ple_key.weight", "ple.key_proj.weight", DIM_NGRAM_ROWS, DIM_NGRAM_KEYS, 0},
    {ROLE_NGRAM_VALUE, "ple_value.weight", "ple.value_proj.weight", DIM_NGRAM_ROWS, DIM_WIDTH, 0},
    {ROLE_NGRAM_KEY_NORM, "ple_norm_key.weight", "ple.norm_key.weight", DIM_WIDTH, DIM_STREAMS, STREAM_NORM},
    {ROLE_NGRAM_QUERY_NORM, "ple_norm_query.weight", "ple.norm_query.weight", DIM_WIDTH, DIM_STREAMS, STREAM_NORM},
    {ROLE_NGRAM_CONV_NORM, "ple_norm_conv.weight", "ple.norm_conv.weight", DIM_WIDTH, DIM_STREAMS, STREAM_NORM},
    {ROLE_NGRAM_CONV, "ple_conv1d.weight", "ple.conv1d.weight", DIM_NGRAM_TAPS, DIM_NGRAM_KEYS, 0},
    {ROLE_INDEX_QUERY_KEY, NOT_IN_GGUF, "self_attn.indexer.index_qk_proj.weight", DIM_WIDTH, DIM_INDEX_QUERY_KEY, TENSOR_OPTIONAL | HF_SPLIT},
    {ROLE_INDEX_QUERY, "indexer.q_proj.weight", "self_attn.indexer.index_qk_proj.weight", DIM_WIDTH, DIM_INDEX_QUERIES, 0},
    {ROLE_INDEX_KEY, "indexer.k_proj.weight", "self_attn.indexer.index_qk_proj.weight", DIM_WIDTH, DIM_INDEX_KEY, 0},
    {ROLE_INDEX_QUERY_NORM, "indexer.q_norm.weight", "self_attn.indexer.q_layernorm.weight", DIM_INDEX_HEAD, DIM_ONE, HF_ADD_ONE},
    {ROLE_INDEX_KEY_NORM, "indexer.k_norm.weight", "self_attn.indexer.k_layernorm.weight", DIM_INDEX_KEY, DIM_ONE, HF_ADD_ONE},
    {WITHOUT(ROLE_MTP_OUTPUT_NORM)},
    {ROLE_MTP_PROJECTION, "nextn.eh_proj.weight", "../fc_embedding.weight+../fc_hidden.weight", DIM_MTP_INPUT, DIM_WIDTH, 0},
    {ROLE_MTP_STREAM_NORM, "nextn.hc_head_norm.weight", "../hyper_connection_mixer.hc_norm.weight", DIM_WIDTH, DIM_STREAMS, STREAM_NORM},
    {ROLE_MTP_STREAM_DOWN, "nextn.hc_head_down.weight", "../hyper_connection_mixer.input_mix_weight_down.weight", DIM_ALL_STREAMS, DIM_STREAM_RANK, 0},
    {ROLE_MTP_STREAM_UP, "nextn.hc_head_up.weight", "../hyper_connection_mixer.input_mix_weight_up.weight", DIM_STREAM_RANK, DIM_ALL_STREAMS, 0},
    {0},
};

static void configure(struct key_reader *reader, struct model_config *config) {
    qwen35_configure(reader, config);
    streams_configure(reader, config, true);
    ngrams_configure(reader, config);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    qwen35_configure_layer(reader, config, layer);
    /* llama.cpp's files always have sigmoid gates. */
    bool has_silu_gates = key_flag(reader, "ssm.silu_gate", false);
    layer->sigmoid_gates = !layer->state.kv_heads && !has_silu_gates;
    size_t ratio =
        key_layer_size(reader, "attention.compress_ratios", layer->index, 0, 0, MAX_RATIO);
    if (layer->state.kv_heads && ratio) {
        key_check(reader, ratio > 1, "holds a 1, which is not supported");
        use_indexer(reader, config, layer, ratio, true);
        use_compression(config, layer, &layer->index_keys);
    }
    use_ngrams(reader, config, layer);
}

static void read_indexer(struct hf_reader *reader) {
    bool is_linear[MAX_LAYERS];
    uint32_t ratios[MAX_LAYERS], ratio = (uint32_t)hf_get_size(reader, "indexer_compress_ratio", 4);
    hf_read_layer_types(reader, "linear_attention",
                        hf_get_size(reader, "full_attention_interval", 4), is_linear);
    for (size_t i = 0; i < reader->hf->layers; i++)
        ratios[i] = is_linear[i] ? 0 : ratio;
    hf_put_array(reader, "attention.compress_ratios", META_U32, ratios, reader->hf->layers);
    hf_put_mtp_item(reader, "attention.compress_ratios", ratio);
    hf_require(reader, JSON("indexer_kv_heads": 1));
    hf_copy_size(reader, "indexer_n_heads", "attention.indexer.head_count", 4);
    hf_copy_size(reader, "indexer_head_dim", "attention.indexer.key_length", 256);
    hf_copy_size(reader, "indexer_budget", "attention.indexer.top_k", 2048);
}

static void read_hf_config(struct hf_reader *reader) {
    qwen35_read_hf_config(reader);
    if (!hf_is(reader, "model_type", "qwen4") && !hf_is(reader, "model_type", "qwen4_text"))
        hf_read_experts(reader, true);
    json_object *gate = hf_find(reader, "output_gate_type");
    if (!gate || json_is_text(gate, "silu"))
        hf_put_flag(reader, "ssm.silu_gate", true);
    else if (!json_is_text(gate, "sigmoid"))
        hf_refuse_value(reader, "output_gate_type", gate, "and should be sigmoid or silu");
    hf_copy_size(reader, "hc_count", "hyper_connection.count", 4);
    hf_copy_size(reader, "hc_lowrank", "hyper_connection.low_rank", 320);
    read_indexer(reader);
    hf_read_qwen_ngrams(reader);
}

const struct family qwen4exp_family = {
    .name = "qwen4exp",
    .tables = {tensors, qwen35_tensors, shared_expert_tensors, decoder_tensors, mtp_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .has_experts = true,
    .routing.normalize = true,
    .mtp_takes_raw_rows = true,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types =
        NAMES("qwen4_exp", "qwen4_exp_text", "qwen4_moe", "qwen4_moe_text", "qwen4", "qwen4_text"),
    .hf_read_config = read_hf_config,
};
