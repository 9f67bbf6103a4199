/* Llama 2 and 3, Mistral, Mixtral, SmolLM and the models distilled into them. */
#include "model/families/common.h"

static void read_hf_config(struct hf_reader *reader) {
    if (hf_is(reader, "model_type", "mistral"))
        hf_assume(reader, JSON("sliding_window": 4096, "max_position_embeddings": 131072));
    if (hf_is(reader, "model_type", "mixtral")) {
        hf_assume(reader,
                  JSON("rope_theta": 1e6, "rms_norm_eps": 1e-5,
                               "max_position_embeddings": 131072));
        hf_require(reader, JSON("use_attn_moe": false));
        hf_read_experts(reader, true);
        /* LLaMA-MoE's name for it. */
        hf_copy_number(reader, "scale_factor", "expert_weights_scale");
    }
    hf_read_decoder(reader);
}

const struct family llama_family = {
    .name = "llama",
    .tables = {llama_tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .rope_adjacent_pairs = true,
    .has_sliding_window = true,
    .has_experts = true,
    .routing.normalize = true,
    .hf_model_types = NAMES("llama", "mistral", "mixtral"),
    .hf_read_config = read_hf_config,
};
