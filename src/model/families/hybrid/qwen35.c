/* Qwen3.5: gated delta nets, with gated attention in every fourth layer. The large sizes have
 * routed experts beside a shared one. */
#include "model/families/hybrid/qwen35.h"

const struct tensor_spec qwen35_tensors[] = {
    {ROLE_OUTPUT_NORM, "output_norm.weight", "norm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "input_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_FFN_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, HF_ADD_ONE},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, HF_ADD_ONE},
    {ROLE_DELTA_QKV_GATE, "attn_qkv_gate.weight", NULL, DIM_WIDTH, DIM_DELTA_QKV_GATE, TENSOR_OPTIONAL},
    {ROLE_DELTA_BETA_ALPHA, "ssm_beta_alpha.weight", NULL, DIM_WIDTH, DIM_DELTA_BETA_ALPHA, TENSOR_OPTIONAL},
    {ROLE_DELTA_QKV, "attn_qkv.weight", "linear_attn.in_proj_qkv.weight", DIM_WIDTH, DIM_DELTA_QKV, HF_DEAL_VALUE_HEADS},
    {ROLE_DELTA_GATE, "attn_gate.weight", "linear_attn.in_proj_z.weight", DIM_WIDTH, DIM_DELTA_VALUES, HF_DEAL_VALUE_HEADS},
    {ROLE_DELTA_ALPHA, "ssm_alpha.weight", "linear_attn.in_proj_a.weight", DIM_WIDTH, DIM_DELTA_HEADS, HF_DEAL_VALUE_HEADS},
    {ROLE_DELTA_BETA, "ssm_beta.weight", "linear_attn.in_proj_b.weight", DIM_WIDTH, DIM_DELTA_HEADS, HF_DEAL_VALUE_HEADS},
    {ROLE_DELTA_CONV, "ssm_conv1d.weight", "linear_attn.conv1d.weight", DIM_TAPS, DIM_DELTA_QKV, HF_DEAL_VALUE_HEADS},
    {ROLE_DELTA_DECAY, "ssm_a", "linear_attn.A_log", DIM_DELTA_HEADS, DIM_ONE, HF_DEAL_VALUE_HEADS | HF_NEGATIVE_EXP},
    {ROLE_DELTA_STEP_BIAS, "ssm_dt.bias", "linear_attn.dt_bias", DIM_DELTA_HEADS, DIM_ONE, HF_DEAL_VALUE_HEADS},
    {ROLE_DELTA_NORM, "ssm_norm.weight", "linear_attn.norm.weight", DIM_DELTA_HEAD, DIM_ONE, 0},
    {ROLE_DELTA_OUT, "ssm_out.weight", "linear_attn.out_proj.weight", DIM_DELTA_VALUES, DIM_WIDTH, HF_DEAL_VALUE_HEADS},
    {ROLE_MTP_EMBEDDING_NORM, "nextn.enorm.weight", "../pre_fc_norm_embedding.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_MTP_HIDDEN_NORM, "nextn.hnorm.weight", "../pre_fc_norm_hidden.weight", DIM_MTP_HIDDEN, DIM_ONE, HF_ADD_ONE},
    {ROLE_MTP_PROJECTION, "nextn.eh_proj.weight", "../fc.weight", DIM_MTP_INPUT, DIM_WIDTH, 0},
    {ROLE_MTP_OUTPUT_NORM, "nextn.shared_head_norm.weight", "../norm.weight", DIM_WIDTH, DIM_ONE, TENSOR_OPTIONAL | HF_ADD_ONE},
    {0},
};

static const struct tensor_alias aliases[] = {
    {.role = ROLE_DELTA_STEP_BIAS, .name = "ssm_dt"},
    {0},
};

void qwen35_configure(struct key_reader *reader, struct model_config *config) {
    /* By default a quarter of each head's pairs turn. */
    if (!key_find(reader, "rope.dimension_count"))
        config->ropes[MAIN_ROPE].size = 2 * (config->ropes[MAIN_ROPE].size / 8);
    rope_configure_sections(reader, config, (const size_t[]){11, 11, 10}, true);
}

static bool is_recurrent(struct key_reader *reader, const struct model_config *config,
                         size_t layer) {
    size_t period = key_size(reader, "full_attention_interval", 4, 1, INT32_MAX);
    bool is_marked = key_layer_size(reader, "attention.recurrent_layers", layer,
                                    (layer + 1) % period != 0, 0, 1);
    /* Ollama marks the delta nets by giving them no KV heads. */
    static const char key[] = "attention.head_count_kv";
    const struct meta_entry *counts = key_find(reader, key);
    for (size_t i = 0; counts && i < (counts->is_array ? config->layer_count : 1); i++)
        if (!key_layer_size(reader, key, i, 1, 0, MAX_HEADS))
            return !key_layer_size(reader, key, layer, 1, 0, MAX_HEADS);
    return is_marked;
}

void qwen35_configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    if (!is_mtp_layer(config, layer) && is_recurrent(reader, config, layer->index)) {
        use_delta_net(reader, layer);
    } else {
        use_attention(reader, config, layer);
        layer->attention.gated = true;
    }
    use_ffn(reader, config, layer);
}

static void read_delta_nets(struct hf_reader *reader) {
    size_t head_size = hf_copy_size(reader, "linear_key_head_dim", "ssm.state_size", 0);
    if (hf_get_size(reader, "linear_value_head_dim", 0) != head_size)
        hf_refuse(reader, "linear_value_head_dim must equal linear_key_head_dim");
    hf_copy_size(reader, "linear_conv_kernel_dim", "ssm.conv_kernel", 0);
    hf_copy_size(reader, "linear_num_key_heads", "ssm.group_count", 0);
    size_t heads = hf_copy_size(reader, "linear_num_value_heads", "ssm.time_step_rank", 0);
    hf_put_size(reader, "ssm.inner_size", heads * head_size);
    size_t period = hf_copy_size(reader, "full_attention_interval", "full_attention_interval", 4);
    bool marks[MAX_LAYERS];
    if (!hf_read_layer_types(reader, "linear_attention", period, marks))
        hf_put_array(reader, "attention.recurrent_layers", META_BOOL, marks, reader->hf->layers);
    hf_put_mtp_item(reader, "attention.recurrent_layers", false);
}

void qwen35_read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("head_dim": 256, "partial_rotary_factor": 0.25,
                           "max_position_embeddings": 32768));
    hf_require(reader, JSON("attn_output_gate": true));
    hf_read_sizes(reader);
    hf_read_rope(reader);
    hf_read_rope_sections(reader, (const int32_t[]){11, 11, 10, 0});
    read_delta_nets(reader);
}

static void read_moe_hf_config(struct hf_reader *reader) {
    qwen35_read_hf_config(reader);
    hf_read_experts(reader, true);
}

const struct family qwen35_family = {
    .name = "qwen35",
    .tables = {qwen35_tensors, decoder_tensors, mtp_tensors},
    .tensor_aliases = aliases,
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .configure = qwen35_configure,
    .configure_layer = qwen35_configure_layer,
    .hf_model_types = NAMES("qwen3_5", "qwen3_5_text"),
    .hf_read_config = qwen35_read_hf_config,
};

const struct family qwen35moe_family = {
    .name = "qwen35moe",
    .tables = {qwen35_tensors, shared_expert_tensors, decoder_tensors, mtp_tensors},
    .tensor_aliases = aliases,
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .has_experts = true,
    .routing.normalize = true,
    .configure = qwen35_configure,
    .configure_layer = qwen35_configure_layer,
    .hf_model_types = NAMES("qwen3_5_moe", "qwen3_5_moe_text"),
    .hf_read_config = read_moe_hf_config,
};
