#include "model/families/latent/latent.h"

#include "base/memory.h"

const struct tensor_spec latent_tensors[] = {
    {ROLE_QUERY_DOWN, "attn_q_a.weight", "self_attn.q_a_proj.weight", DIM_WIDTH, DIM_QUERY_RANK, 0},
    {ROLE_QUERY_DOWN_NORM, "attn_q_a_norm.weight", "self_attn.q_a_layernorm.weight", DIM_QUERY_RANK, DIM_ONE, 0},
    {ROLE_QUERY_UP, "attn_q_b.weight", "self_attn.q_b_proj.weight", DIM_QUERY_RANK, DIM_QUERIES, 0},
    {ROLE_QUERY_WHOLE, "attn_q.weight", "self_attn.q_proj.weight", DIM_WIDTH, DIM_WHOLE_QUERIES, 0},
    {ROLE_LATENT, "attn_kv_a_mqa.weight", "self_attn.kv_a_proj_with_mqa.weight", DIM_WIDTH, DIM_LATENT_HEAD, 0},
    {ROLE_LATENT_NORM, "attn_kv_a_norm.weight", "self_attn.kv_a_layernorm.weight", DIM_LATENT, DIM_ONE, 0},
    {ROLE_LATENT_UP, "attn_kv_b.weight", "self_attn.kv_b_proj.weight", DIM_LATENT, DIM_LATENT_UP, TENSOR_OPTIONAL | HF_SPLIT},
    {ROLE_KEY_UP, "attn_k_b.weight", "self_attn.kv_b_proj.weight", DIM_UP_KEY, DIM_LATENT, 0},
    {ROLE_VALUE_UP, "attn_v_b.weight", "self_attn.kv_b_proj.weight", DIM_LATENT, DIM_UP_VALUE, 0},
    {ROLE_INDEX_QUERY, "indexer.attn_q_b.weight", "self_attn.indexer.wq_b.weight", DIM_QUERY_RANK, DIM_INDEX_QUERIES, 0},
    {ROLE_INDEX_WEIGHTS, "indexer.proj.weight", "self_attn.indexer.weights_proj.weight", DIM_WIDTH, DIM_INDEX_HEADS, 0},
    {ROLE_INDEX_KEY, "indexer.attn_k.weight", "self_attn.indexer.wk.weight", DIM_WIDTH, DIM_INDEX_KEY, 0},
    {ROLE_INDEX_KEY_NORM, "indexer.k_norm.weight", "self_attn.indexer.k_norm.weight", DIM_INDEX_KEY, DIM_ONE, TENSOR_BIASED},
    {0},
};

const struct tensor_spec hyper_connection_tensors[] = {
    {ROLE_MIXER_STREAM_MIX, "hc_attn_fn.weight", "hc_attn_fn|attn_hc.fn", DIM_ALL_STREAMS, DIM_STREAM_WEIGHTS, 0},
    {ROLE_MIXER_STREAM_BIASES, "hc_attn_base.weight", "hc_attn_base|attn_hc.base", DIM_STREAM_WEIGHTS, DIM_ONE, 0},
    {ROLE_MIXER_STREAM_SCALES, "hc_attn_scale.weight", "hc_attn_scale|attn_hc.scale", DIM_THREE, DIM_ONE, 0},
    {ROLE_FFN_STREAM_MIX, "hc_ffn_fn.weight", "hc_ffn_fn|ffn_hc.fn", DIM_ALL_STREAMS, DIM_STREAM_WEIGHTS, 0},
    {ROLE_FFN_STREAM_BIASES, "hc_ffn_base.weight", "hc_ffn_base|ffn_hc.base", DIM_STREAM_WEIGHTS, DIM_ONE, 0},
    {ROLE_FFN_STREAM_SCALES, "hc_ffn_scale.weight", "hc_ffn_scale|ffn_hc.scale", DIM_THREE, DIM_ONE, 0},
    {0},
};

void hf_read_latent_attention(struct hf_reader *reader) {
    size_t turning = hf_get_count(reader, "qk_rope_head_dim");
    size_t rank = hf_copy_size(reader, "kv_lora_rank", "attention.kv_lora_rank", 0);
    reader->hf->head_size = rank + turning;
    reader->hf->rope_size = turning;
    hf_read_sizes(reader);
    hf_put_size(reader, "attention.head_count_kv", 1);
    hf_put_size(reader, "attention.value_length", rank);
    hf_put_size(reader, "attention.key_length_mla",
                hf_get_size(reader, "qk_nope_head_dim", 0) + turning);
    hf_copy_size(reader, "v_head_dim", "attention.value_length_mla",
                 reader->hf->width / reader->hf->heads);
    hf_put_size(reader, "attention.q_lora_rank", hf_get_count(reader, "q_lora_rank"));
    hf_put_size(reader, "rope.dimension_count", turning);
    if (!turning)
        return;
    hf_read_rope(reader);
    double sharpening = json_object_get_double(hf_find_in_rope(reader, "mscale_all_dim"));
    if (sharpening > 0)
        hf_put_number(reader, "rope.scaling.yarn_log_multiplier", 0.1 * sharpening);
}

void hf_read_indexer(struct hf_reader *reader) {
    hf_copy_size(reader, "index_n_heads", "attention.indexer.head_count", 0);
    hf_copy_size(reader, "index_head_dim", "attention.indexer.key_length", 0);
    hf_copy_size(reader, "index_topk", "attention.indexer.top_k", 0);
}

void hf_read_indexer_types(struct hf_reader *reader) {
    uint32_t kinds[MAX_LAYERS];
    bool has_own[MAX_LAYERS];
    const char *const *names = NAMES("shared", "full", "S", "F");
    bool is_listed = hf_read_layer_list(reader, "indexer_types", names, kinds) ||
                     hf_read_layer_list(reader, "index_topk_pattern", names, kinds);
    size_t period = max_size(hf_get_count(reader, "index_topk_freq"), 1);
    size_t offset = hf_get_count(reader, "index_skip_topk_offset");
    for (size_t i = 0; i < reader->hf->layers; i++)
        has_own[i] = is_listed ? kinds[i] % 2 : (i + 1 - min_size(offset, i + 1)) % period == 0;
    hf_put_array(reader, "attention.indexer.types", META_BOOL, has_own, reader->hf->layers);
}

void hf_read_hyper_connections(struct hf_reader *reader) {
    hf_copy_size(reader, "hc_mult", "hyper_connection.count", 4);
    hf_copy_size(reader, "hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations", 20);
    hf_put_number(reader, "hyper_connection.epsilon", hf_get_number(reader, "hc_eps", 1e-6));
}

void hf_read_swiglu_limit(struct hf_reader *reader) {
    float limits[MAX_LAYERS], limit = (float)hf_get_number(reader, "swiglu_limit", 0);
    for (size_t i = 0; i < reader->hf->layers; i++)
        limits[i] = limit;
    hf_put_array(reader, "swiglu_clamp_exp", META_F32, limits, reader->hf->layers);
    hf_put_array(reader, "swiglu_clamp_shexp", META_F32, limits, reader->hf->layers);
}
