/* Qwen1.5-MoE and Qwen2-57B-A14B: routed experts beside a shared one. */
#include "model/families/common.h"

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    use_experts(reader, layer);
    use_shared_expert(reader, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_read_qwen(reader);
    hf_read_experts(reader, false);
}

const struct family qwen2moe_family = {
    .name = "qwen2moe",
    .tables = {shared_expert_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("qwen2_moe"),
    .hf_read_config = read_hf_config,
};
