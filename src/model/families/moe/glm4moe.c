/* GLM-4.5 to 4.7, and GLM-4.5-Air: dense layers first, then experts with sigmoid routing. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_FFN_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {0},
};

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    use_leading_dense_ffn(reader, config, layer);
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
        hf_get_presence(reader, "use_qk_norm", false);
    hf_read_shared_experts(reader);
}

const struct family glm4moe_family = {
    .name = "glm4moe",
    .tables = {tensors, shared_experts_tensors, decoder_tensors, mtp_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .has_experts = true,
    .routing.gating = GATING_SIGMOID,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("glm4_moe"),
    .hf_read_config = read_hf_config,
};
