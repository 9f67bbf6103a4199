/* GLM-4.5 to 4.7, and GLM-4.5-Air: dense layers first, then experts with sigmoid routing. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_FFN_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", "mlp.gate.e_score_correction_bias", DIM_EXPERTS, DIM_ONE, 0},
    {ROLE_SHARED_GATE, "ffn_gate_shexp.weight", "mlp.shared_experts.gate_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_UP, "ffn_up_shexp.weight", "mlp.shared_experts.up_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_DOWN, "ffn_down_shexp.weight", "mlp.shared_experts.down_proj.weight", DIM_SHARED_FFN, DIM_WIDTH, 0},
    {0},
};

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    size_t dense_layers = key_size(reader, "leading_dense_block_count", 0, 0, MAX_LAYERS);
    if (!key_size(reader, "expert_count", 0, 0, MAX_EXPERTS) || layer->index < dense_layers) {
        use_dense_ffn(reader, layer);
        return;
    }
    use_ffn(reader, config, layer);
    /* The shared experts are stored as one wider network. */
    size_t shared = key_size(reader, "expert_shared_count", KEY_REQUIRED, 0, MAX_EXPERTS);
    layer->moe.shared_width = shared * layer->moe.expert_width;
    key_check(reader, layer->moe.shared_width <= MAX_WIDTH, "makes the shared expert too wide");
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader,
              JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                           "partial_rotary_factor": 0.5, "num_key_value_heads": 8,
                           "n_routed_experts": 128, "num_experts_per_tok": 8, "n_shared_experts": 1,
                           "moe_intermediate_size": 1408, "first_k_dense_replace": 1,
                           "tie_word_embeddings": false));
    hf_require(reader, JSON("scoring_func": "sigmoid"));
    hf_read_sizes(reader);
    hf_read_rope(reader);
    reader->hf->presence[ROLE_QUERY_NORM] = reader->hf->presence[ROLE_KEY_NORM] =
        hf_get_flag(reader, "use_qk_norm", false) ? PRESENT : ABSENT;

    hf_put_size(reader, "leading_dense_block_count", hf_get_count(reader, "first_k_dense_replace"));
    hf_put_size(reader, "expert_shared_count", hf_get_count(reader, "n_shared_experts"));
    hf_copy_size(reader, "n_routed_experts", "expert_count", 0);
    hf_copy_size(reader, "num_experts_per_tok", "expert_used_count", 0);
    hf_copy_size(reader, "moe_intermediate_size", "expert_feed_forward_length", 0);
    hf_copy_size(reader, "n_group", "expert_group_count", 1);
    hf_copy_size(reader, "topk_group", "expert_group_used_count", 1);
    hf_copy_number(reader, "routed_scaling_factor", "expert_weights_scale");
    hf_put_flag(reader, "expert_weights_norm", hf_get_flag(reader, "norm_topk_prob", true));
}

const struct family glm4moe_family = {
    .name = "glm4moe",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .has_experts = true,
    .routing.gating = GATING_SIGMOID,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("glm4_moe"),
    .hf_read_config = read_hf_config,
};
