/* Ling 2.0 and Ring 2.0: dense layers first, then experts with grouped routing. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_EMBEDDING, "token_embd.weight", "word_embeddings.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_QKV, "attn_qkv.weight", "attention.query_key_value.weight", DIM_WIDTH, DIM_QKV, 0},
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "attention.query_layernorm.weight", DIM_HEAD, DIM_ONE, 0},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "attention.key_layernorm.weight", DIM_HEAD, DIM_ONE, 0},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "attention.dense.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", "mlp.gate.expert_bias", DIM_EXPERTS, DIM_ONE, TENSOR_OPTIONAL},
    {0},
};

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    use_leading_dense_ffn(reader, config, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("partial_rotary_factor": 0.5, "rope_theta": 6e5, "num_shared_experts": 1,
                           "max_position_embeddings": 32768));
    /* Ling 1 has the same model_type, and no norms on its heads. */
    hf_require(reader, JSON("use_qk_norm": true, "norm_head": false, "use_rmsnorm": true));
    hf_read_decoder(reader);
    reader->hf->presence[ROLE_SELECTION_BIAS] =
        hf_get_presence(reader, "moe_router_enable_expert_bias", true);
    hf_read_shared_experts(reader);
    size_t width = hf_get_size(reader, "moe_intermediate_size", 0);
    if (hf_get_size(reader, "moe_shared_expert_intermediate_size", width) != width)
        hf_refuse(reader, "moe_shared_expert_intermediate_size must equal moe_intermediate_size");
    hf_put_size(reader, "expert_shared_count", hf_get_count(reader, "num_shared_experts"));
}

const struct family bailingmoe2_family = {
    .name = "bailingmoe2",
    .tables = {tensors, shared_experts_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 6e5f,
    .has_experts = true,
    .routing.gating = GATING_SIGMOID,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("bailing_moe", "bailing_moe_v2"),
    .hf_read_config = read_hf_config,
};
