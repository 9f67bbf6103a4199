/* gpt-oss: experts with biases and a clamped gate, attention sinks, and a window in every other
 * layer. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_SINKS, "attn_sinks.weight", "self_attn.sinks", DIM_HEADS, DIM_ONE, 0},
    {ROLE_FFN_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "mlp.router.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj", DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL | TENSOR_ALTERNATING | HF_TRANSPOSE | HF_SPLIT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "mlp.experts.down_proj", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT | HF_TRANSPOSE},
    {0},
};

static const struct tensor_alias aliases[] = {
    {.role = ROLE_SINKS, .name = "attn_sinks"},
    {.role = ROLE_ATTENTION_OUT, .name = "attn_out.weight"},
    {.role = ROLE_FFN_NORM, .name = "ffn_norm.weight"},
    {0},
};

enum { WINDOW_PERIOD = 2,
       WINDOW = 128,
       ORIGINAL_CONTEXT = 4096 };

static void configure(struct key_reader *reader, struct model_config *config) {
    struct rope_config *rope = &config->ropes[MAIN_ROPE];
    /* Ollama's files give YaRN's factor without its name. */
    if (rope->factor != 1 && !key_find(reader, "rope.scaling.type"))
        rope->scaling = ROPE_YARN;
    if (!key_find(reader, "rope.scaling.original_context_length"))
        rope->original_context = ORIGINAL_CONTEXT;
    rope->exact_ramp = key_flag(reader, "rope.scaling.yarn_exact_ramp",
                                !key_flag(reader, "rope.scaling.yarn_truncate", false));
    config->sliding_window = key_size(reader, "attention.sliding_window", WINDOW, 0, INT32_MAX);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_mixed_attention(reader, config, layer, WINDOW_PERIOD);
    layer->activation =
        (struct activation_config){.gate = ACTIVATION_CLAMPED_GATE,
                                   .up = ACTIVATION_CLAMPED_UP,
                                   .limit = key_positive(reader, "swiglu_limit", 7)};
    use_ffn(reader, config, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 150000,
                           "sliding_window": 128, "max_position_embeddings": 131072));
    hf_require(reader, JSON("swiglu_alpha": 1.702));
    hf_read_sizes(reader);
    hf_read_mixed_windows(reader, WINDOW_PERIOD);
    if (!hf_find(reader, "rope_parameters") && !hf_find(reader, "rope_scaling"))
        hf_assume(reader, JSON("rope_theta": 150000, "rope_parameters": {"rope_type": "yarn",
                               "factor": 32, "original_max_position_embeddings": 4096,
                               "truncate": false}));
    hf_read_rope(reader);
    hf_read_experts(reader, false);
    hf_copy_number(reader, "swiglu_limit", "swiglu_limit");
}

const struct family gpt_oss_family = {
    .name = "gpt-oss",
    .alias = "gptoss",
    .tables = {tensors, decoder_tensors},
    .tensor_aliases = aliases,
    .norm_epsilon = 1e-5f,
    .rope_base = 150000,
    .has_experts = true,
    .routing.gating = GATING_SOFTMAX_OF_CHOSEN,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("gpt_oss"),
    .hf_read_config = read_hf_config,
};
