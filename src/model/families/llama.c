/* Llama 2 and 3, Mistral, Mixtral, SmolLM and the models distilled into them. */
#include "model/hf/config.h"

static const struct tensor_spec tensors[] = {
    /* clang-format off */
    {ROLE_QUERY, "attn_q.weight", "self_attn.q_proj.weight", DIM_WIDTH, DIM_QUERIES, HF_INTERLEAVE_HEADS},
    {ROLE_KEY, "attn_k.weight", "self_attn.k_proj.weight", DIM_WIDTH, DIM_KEYS, HF_INTERLEAVE_HEADS},
    {0},
    /* clang-format on */
};

static void adjust(struct key_reader *reader, struct model_config *settings) {
    settings->routing.normalize = true;
    settings_read_experts(reader, settings, false);
}

static void read_config(struct config_reader *reader) {
    /* clang-format off */
    if (config_is(reader, "model_type", "mistral"))
        config_assume(reader, JSON("sliding_window": 4096, "max_position_embeddings": 131072));
    /* clang-format on */
    if (config_is(reader, "model_type", "mixtral")) {
        /* clang-format off */
        config_assume(reader, JSON("rope_theta": 1e6, "rms_norm_eps": 1e-5,
                                   "max_position_embeddings": 131072));
        config_require(reader, JSON("use_attn_moe": false));
        /* clang-format on */
        config_read_experts(reader, true);
        /* LLaMA-MoE's name for it. */
        config_copy_number(reader, "scale_factor", "expert_weights_scale");
    }
    config_read_decoder(reader);
}

const struct family llama_family = {
    .name = "llama",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .rope_adjacent_pairs = true,
    .has_sliding_window = true,
    .adjust = adjust,
    .hf_model_types = NAMES("llama", "mistral", "mixtral"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = read_config,
};
