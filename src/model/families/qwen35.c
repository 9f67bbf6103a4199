/* Qwen3.5: gated delta nets, with gated attention in every fourth layer. */
#include "model/settings.h"

static const struct tensor_spec tensors[] = {
    /* clang-format off */
    {ROLE_FFN_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, 0},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, 0},
    {ROLE_DELTA_QKV, "attn_qkv.weight", "linear_attn.in_proj_qkv.weight", DIM_WIDTH, DIM_DELTA_QKV, 0},
    {ROLE_DELTA_GATE, "attn_gate.weight", "linear_attn.in_proj_z.weight", DIM_WIDTH, DIM_DELTA_VALUES, 0},
    {ROLE_DELTA_ALPHA, "ssm_alpha.weight", "linear_attn.in_proj_a.weight", DIM_WIDTH, DIM_DELTA_HEADS, 0},
    {ROLE_DELTA_BETA, "ssm_beta.weight", "linear_attn.in_proj_b.weight", DIM_WIDTH, DIM_DELTA_HEADS, 0},
    {ROLE_DELTA_TAPS, "ssm_conv1d.weight", "linear_attn.conv1d.weight", DIM_DELTA_TAPS, DIM_DELTA_QKV, 0},
    {ROLE_DELTA_DECAY, "ssm_a", "linear_attn.A_log", DIM_DELTA_HEADS, DIM_ONE, 0},
    {ROLE_DELTA_STEP_BIAS, "ssm_dt.bias", "linear_attn.dt_bias", DIM_DELTA_HEADS, DIM_ONE, 0},
    {ROLE_DELTA_NORM, "ssm_norm.weight", "linear_attn.norm.weight", DIM_DELTA_HEAD, DIM_ONE, 0},
    {ROLE_DELTA_OUT, "ssm_out.weight", "linear_attn.out_proj.weight", DIM_DELTA_VALUES, DIM_WIDTH, 0},
    {0},
    /* clang-format on */
};

static void adjust(struct key_reader *reader, struct model_settings *settings) {
    settings->gated_attention = true;
    settings_read_delta(reader, settings);
}

const struct family qwen35_family = {
    .name = "qwen35",
    .hf_model_types = (const char *const[]){NULL},
    .hf_layer_prefix = "model.layers.",
    .tensors = tensors,
    .shared_tensors = decoder_tensors,
    .adjust = adjust,
};
