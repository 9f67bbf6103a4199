/* Qwen3.5: gated delta nets, with gated attention in every fourth layer. */
#include "model/hf/config.h"

const struct tensor_spec qwen35_tensors[] = {
    /* clang-format off */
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
    {ROLE_DELTA_TAPS, "ssm_conv1d.weight", "linear_attn.conv1d.weight", DIM_DELTA_TAPS, DIM_DELTA_QKV, HF_DEAL_VALUE_HEADS},
    {ROLE_DELTA_DECAY, "ssm_a", "linear_attn.A_log", DIM_DELTA_HEADS, DIM_ONE, HF_DEAL_VALUE_HEADS | HF_NEGATIVE_EXP},
    {ROLE_DELTA_STEP_BIAS, "ssm_dt.bias", "linear_attn.dt_bias", DIM_DELTA_HEADS, DIM_ONE, HF_DEAL_VALUE_HEADS},
    {ROLE_DELTA_NORM, "ssm_norm.weight", "linear_attn.norm.weight", DIM_DELTA_HEAD, DIM_ONE, 0},
    {ROLE_DELTA_OUT, "ssm_out.weight", "linear_attn.out_proj.weight", DIM_DELTA_VALUES, DIM_WIDTH, HF_DEAL_VALUE_HEADS},
    {0},
    /* clang-format on */
};

const struct tensor_alias qwen35_tensor_aliases[] = {
    {.role = ROLE_DELTA_STEP_BIAS, .name = "ssm_dt"},
    {0},
};

void qwen35_adjust(struct key_reader *reader, struct model_config *settings) {
    settings->gated_attention = true;
    /* By default a quarter of each head's pairs turn. */
    if (!key_find(reader, "rope.dimension_count"))
        settings->rope.size = 2 * (settings->rope.size / 8);
    settings_read_delta(reader, settings);
}

static void read_delta_nets(struct config_reader *reader) {
    size_t head_size = config_copy_size(reader, "linear_key_head_dim", "ssm.state_size", 0);
    if (config_get_size(reader, "linear_value_head_dim", 0) != head_size)
        config_refuse(reader, "linear_value_head_dim must equal linear_key_head_dim");
    config_copy_size(reader, "linear_conv_kernel_dim", "ssm.conv_kernel", 0);
    config_copy_size(reader, "linear_num_key_heads", "ssm.group_count", 0);
    size_t heads = config_copy_size(reader, "linear_num_value_heads", "ssm.time_step_rank", 0);
    config_put_size(reader, "ssm.inner_size", heads * head_size);
    size_t period =
        config_copy_size(reader, "full_attention_interval", "full_attention_interval", 4);
    bool marks[MAX_LAYERS];
    if (!config_read_layer_types(reader, "linear_attention", period, marks))
        config_put_array(reader, "attention.recurrent_layers", META_BOOL, marks,
                         reader->config->layers);
}

/* How pairs are shared among time, height and width. Text has one position for all three, so only
 * engines that read images need this. */
static void read_rope_sections(struct config_reader *reader) {
    int32_t sections[4] = {11, 11, 10, 0};
    json_object *given = config_find_in_rope(reader, "mrope_section");
    for (size_t i = 0; json_object_is_type(given, json_type_array) && i < 4; i++)
        sections[i] = json_object_get_int(json_object_array_get_idx(given, i));
    config_put_array(reader, "rope.dimension_sections", META_I32, sections, 4);
}

void qwen35_read_config(struct config_reader *reader) {
    /* clang-format off */
    config_assume(reader, JSON("head_dim": 256, "partial_rotary_factor": 0.25,
                               "max_position_embeddings": 32768));
    config_require(reader, JSON("attn_output_gate": true));
    /* clang-format on */
    config_read_sizes(reader, SILU_NAMES, false);
    config_read_rope(reader);
    read_rope_sections(reader);
    read_delta_nets(reader);
}

const struct family qwen35_family = {
    .name = "qwen35",
    .tables = {qwen35_tensors, decoder_tensors},
    .tensor_aliases = qwen35_tensor_aliases,
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .adjust = qwen35_adjust,
    .hf_model_types = NAMES("qwen3_5", "qwen3_5_text"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = qwen35_read_config,
};
