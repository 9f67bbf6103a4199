/* GLM-5.3-Flash: KDA in three layers out of four, and in the fourth MLA with no RoPE, whose indexer
 * chooses groups of positions. Hyper-connections join them. */
#include "model/families/latent/latent.h"

#include "model/residual/streams.h"

static const struct tensor_spec tensors[] = {
    {ROLE_INDEX_GATE, "indexer_compressor_gate.weight", "self_attn.indexer.index_kpool_compress_gate", DIM_WIDTH, DIM_INDEX_KEY, 0},
    {ROLE_INDEX_PLACES, "indexer_compressor_ape.weight", "self_attn.indexer.index_kpool_compress_ape", DIM_INDEX_KEY, DIM_RATIO, 0},
    {ROLE_KDA_QKV, "attn_qkv.weight", NULL, DIM_WIDTH, DIM_DELTA_QKV, TENSOR_OPTIONAL},
    {ROLE_KDA_QUERY, "attn_q.weight", "self_attn.q_proj.weight", DIM_WIDTH, DIM_DELTA_VALUES, 0},
    {ROLE_KDA_KEY, "attn_k.weight", "self_attn.k_proj.weight", DIM_WIDTH, DIM_DELTA_VALUES, 0},
    {ROLE_KDA_VALUE, "attn_v.weight", "self_attn.v_proj.weight", DIM_WIDTH, DIM_DELTA_VALUES, 0},
    {ROLE_KDA_CONVS, NOT_IN_GGUF, "self_attn.conv1d.weight", DIM_TAPS, DIM_DELTA_QKV, TENSOR_OPTIONAL | HF_SPLIT},
    {ROLE_KDA_QUERY_CONV, "ssm_conv1d_q.weight", "self_attn.q_conv1d.weight", DIM_TAPS, DIM_DELTA_VALUES, HF_THREE_DIMENSIONS},
    {ROLE_KDA_KEY_CONV, "ssm_conv1d_k.weight", "self_attn.k_conv1d.weight", DIM_TAPS, DIM_DELTA_VALUES, HF_THREE_DIMENSIONS},
    {ROLE_KDA_VALUE_CONV, "ssm_conv1d_v.weight", "self_attn.v_conv1d.weight", DIM_TAPS, DIM_DELTA_VALUES, HF_THREE_DIMENSIONS},
    {ROLE_KDA_ALPHA_DOWN, "ssm_f_a.weight", "self_attn.f_a_proj.weight|self_attn.forget_gate.f_a_proj.weight", DIM_WIDTH, DIM_DELTA_HEAD, 0},
    {ROLE_KDA_ALPHA_UP, "ssm_f_b.weight", "self_attn.f_b_proj.weight|self_attn.forget_gate.f_b_proj.weight", DIM_DELTA_HEAD, DIM_DELTA_VALUES, 0},
    {ROLE_KDA_GATE_DOWN, "ssm_g_a.weight", "self_attn.g_a_proj.weight", DIM_WIDTH, DIM_DELTA_HEAD, 0},
    {ROLE_KDA_GATE_UP, "ssm_g_b.weight", "self_attn.g_b_proj.weight", DIM_DELTA_HEAD, DIM_DELTA_VALUES, 0},
    {ROLE_DELTA_BETA, "ssm_beta.weight", "self_attn.b_proj.weight", DIM_WIDTH, DIM_DELTA_HEADS, 0},
    {ROLE_DELTA_DECAY, "ssm_a", "self_attn.A_log|self_attn.forget_gate.A_log", DIM_DELTA_HEADS, DIM_ONE, HF_NEGATIVE_EXP | HF_RESHAPE},
    {ROLE_DELTA_STEP_BIAS, "ssm_dt.bias", "self_attn.dt_bias|self_attn.forget_gate.dt_bias", DIM_DELTA_VALUES, DIM_ONE, 0},
    {ROLE_DELTA_NORM, "ssm_norm.weight", "self_attn.o_norm.weight", DIM_DELTA_HEAD, DIM_ONE, 0},
    {ROLE_DELTA_OUT, "attn_output.weight", "self_attn.o_proj.weight", DIM_DELTA_VALUES, DIM_WIDTH, 0},
    {0},
};

static void configure(struct key_reader *reader, struct model_config *config) {
    streams_configure(reader, config, false);
    key_check(reader, key_flag(reader, "attention.indexer.kpool_select_tail", true),
              "is false, which is not supported");
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    if (is_mtp_layer(config, layer) || has_kv_heads(reader, layer)) {
        use_latent_attention(reader, config, layer);
        layer->latent.epsilon = 0;
        key_size(reader, "attention.q_lora_rank", KEY_REQUIRED, 1, MAX_WIDTH);
        size_t group = key_size(reader, "attention.indexer.kpool", KEY_REQUIRED, 2, MAX_RATIO);
        use_indexer(reader, config, layer, group,
                    is_mtp_layer(config, layer) ||
                        key_layer_size(reader, "attention.indexer.types", layer->index, 1, 0, 1));
        layer->indexer.has_layer_norm = true;
        use_compression(config, layer, &layer->index_keys);
    } else {
        use_kda(reader, config, layer);
    }
    use_leading_dense_ffn(reader, config, layer);
    use_clamps(reader, layer, ACTIVATION_SILU_OF_CAPPED);
}

/* The publisher's files have KDA's settings in a group, and transformers' at the top. */
static json_object *find_linear(struct hf_reader *reader, const char *in_group, const char *key) {
    json_object *value = json_object_object_get(hf_find(reader, "linear_attn_config"), in_group);
    return value ? value : hf_find(reader, key);
}

static void read_kda(struct hf_reader *reader) {
    bool is_linear[MAX_LAYERS];
    uint32_t kv_heads[MAX_LAYERS];
    hf_read_layer_types(reader, "linear_attention", 4, is_linear);
    for (size_t i = 0; i < reader->hf->layers; i++)
        kv_heads[i] = !is_linear[i];
    hf_put_array(reader, "attention.head_count_kv", META_U32, kv_heads, reader->hf->layers);
    hf_put_mtp_item(reader, "attention.head_count_kv", 1);
    if (hf_size(reader, "linear_num_heads", find_linear(reader, "num_heads", "linear_num_heads"),
                64) != reader->hf->heads)
        hf_refuse(reader, "linear_num_heads must equal num_attention_heads");
    hf_put_size(reader, "kda.head_dim",
                hf_size(reader, "linear_head_dim",
                        find_linear(reader, "head_dim", "linear_head_dim"), 128));
    hf_put_size(reader, "ssm.conv_kernel",
                hf_size(reader, "linear_conv_kernel_dim",
                        find_linear(reader, "short_conv_kernel_size", "linear_conv_kernel_dim"),
                        4));
    json_object *bound = find_linear(reader, "gate_lower_bound", "linear_lower_bound");
    if (bound && !(json_number(bound) < 0))
        hf_refuse_value(reader, "linear_lower_bound", bound, "and should be below zero");
    if (bound)
        hf_put_number(reader, "kda.gate_lower_bound", json_number(bound));
    if (!hf_flag(reader, "safe_gate", find_linear(reader, "safe_gate", "safe_gate"), true))
        hf_refuse(reader, "safe_gate is false, which is not supported");
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("q_lora_rank": 1536, "n_shared_experts": 1, "first_k_dense_replace": 3,
                           "rms_norm_eps": 1e-5, "routed_scaling_factor": 2.5, "swiglu_limit": 10,
                           "max_position_embeddings": 1048576, "index_skip_topk_offset": 2,
                           "linear_lower_bound": -5));
    hf_require(reader, JSON("qk_rope_head_dim": 0, "index_kpool_always_select_tail": true,
                            "mhc": true));
    hf_read_latent_attention(reader);
    /* The epsilon of the indexer's LayerNorm. */
    hf_put_number(reader, "attention.layer_norm_epsilon", 1e-6);
    read_kda(reader);
    hf_read_indexer(reader);
    hf_read_indexer_types(reader);
    hf_copy_size(reader, "index_kpool", "attention.indexer.kpool", 16);
    hf_put_flag(reader, "attention.indexer.kpool_select_tail", true);
    hf_read_hyper_connections(reader);
    hf_read_shared_experts(reader);
    hf_read_swiglu_limit(reader);
}

const struct family glm5_next_family = {
    .name = "glm5-next",
    .tables = {tensors, hyper_connection_tensors, latent_tensors, shared_experts_tensors,
               decoder_tensors, mtp_tensors},
    .norm_epsilon = 1e-5f,
    .has_experts = true,
    .routing.gating = GATING_SIGMOID,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("glm5_next", "glm5_next_text"),
    .hf_read_config = read_hf_config,
};
