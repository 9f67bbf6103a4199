/* Qwen3.5 with routed experts beside a shared one. */
#include "model/hf/config.h"

static void adjust(struct key_reader *reader, struct model_config *settings) {
    qwen35_adjust(reader, settings);
    settings->routing.normalize = true;
    settings_read_experts(reader, settings, true);
}

static void read_config(struct config_reader *reader) {
    qwen35_read_config(reader);
    config_read_experts(reader, true);
}

const struct family qwen35moe_family = {
    .name = "qwen35moe",
    .tables = {qwen35_tensors, shared_expert_tensors, decoder_tensors},
    .tensor_aliases = qwen35_tensor_aliases,
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .adjust = adjust,
    .hf_model_types = NAMES("qwen3_5_moe", "qwen3_5_moe_text"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = read_config,
};
