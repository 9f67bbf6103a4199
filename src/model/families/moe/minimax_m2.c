/* MiniMax-M2: experts with sigmoid routing, and one norm over all the heads' queries or keys. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_QUERIES_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_QUERIES, DIM_ONE, 0},
    {ROLE_KEYS_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_KEYS, DIM_ONE, 0},
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", "block_sparse_moe.e_score_correction_bias|mlp.e_score_correction_bias", DIM_EXPERTS, DIM_ONE, 0},
    {0},
};

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("rope_theta": 5e6, "head_dim": 128, "max_position_embeddings": 196608));
    hf_require(reader, JSON("qk_norm_type": "per_layer", "use_qk_norm": true,
                            "use_routing_bias": true, "shared_intermediate_size": 0));
    reader->hf->rope_size = hf_get_count(reader, "rotary_dim");
    hf_read_decoder(reader);
    hf_read_routed_experts(reader);
}

const struct family minimax_m2_family = {
    .name = "minimax-m2",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 5e6f,
    .has_experts = true,
    .routing = {.gating = GATING_SIGMOID, .normalize = true},
    .hf_model_types = NAMES("minimax_m2"),
    .hf_read_config = read_hf_config,
};
