/* gpt-oss: experts with biases and a clamped gate, attention sinks, and a window in every other
 * layer. */
#include "model/hf_config.h"

static const struct tensor_spec tensors[] = {
    /* clang-format off */
    {ROLE_SINKS, "attn_sinks.weight", "self_attn.sinks", DIM_HEADS, DIM_ONE, 0},
    {ROLE_FFN_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "mlp.router.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj", DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL | HF_TRANSPOSE | HF_SPLIT_ALTERNATE},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "mlp.experts.down_proj", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT | HF_TRANSPOSE},
    {0},
    /* clang-format on */
};

enum { WINDOW_PERIOD = 2 };

static void adjust(struct key_reader *reader, struct model_settings *settings) {
    settings->ffn_activation = ACTIVATION_CLAMPED_GATE;
    settings->up_activation = ACTIVATION_CLAMPED_UP;
    settings->activation_limit = key_positive(reader, "swiglu_limit", 7);
    settings->rope.exact_ramp = key_flag(reader, "rope.scaling.yarn_exact_ramp", true);
    settings->routing.gating = GATING_SOFTMAX_OF_CHOSEN;
    settings_read_windows(reader, settings, WINDOW_PERIOD);
    settings_read_experts(reader, settings, false);
}

static void read_config(struct config_reader *reader) {
    /* clang-format off */
    config_assume(reader, JSON("head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 150000,
                               "sliding_window": 128));
    config_require(reader, JSON("swiglu_alpha": 1.702));
    /* clang-format on */
    config_read_sizes(reader, SILU_NAMES, false);
    config_read_mixed_windows(reader, WINDOW_PERIOD);
    config_read_rope(reader);
    config_read_experts(reader, false);
    config_copy_number(reader, "swiglu_limit", "swiglu_limit");
}

const struct family gpt_oss_family = {
    .name = "gpt-oss",
    .tables = {tensors, decoder_tensors},
    .adjust = adjust,
    .hf_model_types = NAMES("gpt_oss"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = read_config,
};
