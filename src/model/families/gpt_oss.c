/* gpt-oss: experts with biases and a clamped gate, attention sinks, and a window in every other
 * layer. */
#include "model/hf/config.h"

static const struct tensor_spec tensors[] = {
    /* clang-format off */
    {ROLE_SINKS, "attn_sinks.weight", "self_attn.sinks", DIM_HEADS, DIM_ONE, 0},
    {ROLE_FFN_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "mlp.router.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj", DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL | TENSOR_ALTERNATING | HF_TRANSPOSE | HF_SPLIT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "mlp.experts.down_proj", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT | HF_TRANSPOSE},
    {0},
    /* clang-format on */
};

static const struct tensor_alias aliases[] = {
    {.role = ROLE_SINKS, .name = "attn_sinks"},
    {.role = ROLE_ATTENTION_OUT, .name = "attn_out.weight"},
    {.role = ROLE_FFN_NORM, .name = "ffn_norm.weight"},
    {0},
};

enum { WINDOW_PERIOD = 2, WINDOW = 128, ORIGINAL_CONTEXT = 4096 };

static void adjust_rope(struct key_reader *reader, struct model_config *settings) {
    struct rope_settings *rope = &settings->rope;
    /* Ollama's files give YaRN's factor without its name. */
    if (rope->factor != 1 && !key_find(reader, "rope.scaling.type"))
        rope->scaling = ROPE_YARN;
    if (!key_find(reader, "rope.scaling.original_context_length"))
        rope->original_context = ORIGINAL_CONTEXT;
    rope->exact_ramp = key_flag(reader, "rope.scaling.yarn_exact_ramp",
                                !key_flag(reader, "rope.scaling.yarn_truncate", false));
}

static void adjust(struct key_reader *reader, struct model_config *settings) {
    settings->ffn_activation = ACTIVATION_CLAMPED_GATE;
    settings->up_activation = ACTIVATION_CLAMPED_UP;
    settings->activation_limit = key_positive(reader, "swiglu_limit", 7);
    adjust_rope(reader, settings);
    settings->routing.gating = GATING_SOFTMAX_OF_CHOSEN;
    settings_read_windows(reader, settings, WINDOW_PERIOD, WINDOW);
    settings_read_experts(reader, settings, false);
}

static void read_config(struct config_reader *reader) {
    /* clang-format off */
    config_assume(reader, JSON("head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 150000,
                               "sliding_window": 128, "max_position_embeddings": 131072));
    config_require(reader, JSON("swiglu_alpha": 1.702));
    /* clang-format on */
    config_read_sizes(reader, SILU_NAMES, false);
    config_read_mixed_windows(reader, WINDOW_PERIOD);
    /* clang-format off */
    if (!config_find(reader, "rope_parameters") && !config_find(reader, "rope_scaling"))
        config_assume(reader, JSON("rope_theta": 150000, "rope_parameters": {"rope_type": "yarn",
            "factor": 32, "original_max_position_embeddings": 4096, "truncate": false}));
    /* clang-format on */
    config_read_rope(reader);
    config_read_experts(reader, false);
    config_copy_number(reader, "swiglu_limit", "swiglu_limit");
}

const struct family gpt_oss_family = {
    .name = "gpt-oss",
    .alias = "gptoss",
    .tables = {tensors, decoder_tensors},
    .tensor_aliases = aliases,
    .norm_epsilon = 1e-5f,
    .rope_base = 150000,
    .adjust = adjust,
    .hf_model_types = NAMES("gpt_oss"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = read_config,
};
