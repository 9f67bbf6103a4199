/* Qwen1.5-MoE and Qwen2-57B-A14B: routed experts beside a shared one. */
#include "model/hf/config.h"

static void adjust(struct key_reader *reader, struct model_config *settings) {
    settings_read_experts(reader, settings, true);
}

static void read_config(struct config_reader *reader) {
    qwen2_read_config(reader);
    config_read_experts(reader, false);
}

const struct family qwen2moe_family = {
    .name = "qwen2moe",
    .tables = {shared_expert_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .adjust = adjust,
    .hf_model_types = NAMES("qwen2_moe"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = read_config,
};
