/* Qwen3 with experts. */
#include "model/hf/config.h"

static void adjust(struct key_reader *reader, struct model_config *settings) {
    settings->routing.normalize = true;
    settings_read_experts(reader, settings, false);
}

static void read_config(struct config_reader *reader) {
    qwen2_read_config(reader);
    /* This model's code has no max_window_layers to undo it. */
    /* clang-format off */
    if (config_find(reader, "sliding_window"))
        config_require(reader, JSON("use_sliding_window": false));
    /* clang-format on */
    config_read_experts(reader, false);
}

const struct family qwen3moe_family = {
    .name = "qwen3moe",
    .tables = {head_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .adjust = adjust,
    .hf_model_types = NAMES("qwen3_moe"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = read_config,
};
