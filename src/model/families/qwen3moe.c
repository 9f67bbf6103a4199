/* Qwen3 with experts. */
#include "model/hf_config.h"

static void adjust(struct key_reader *reader, struct model_settings *settings) {
    settings->routing.normalize = true;
    settings_read_experts(reader, settings, false);
}

static void read_config(struct config_reader *reader) {
    config_read_decoder(reader);
    config_read_experts(reader, false);
}

const struct family qwen3moe_family = {
    .name = "qwen3moe",
    .tables = {head_norm_tensors, decoder_tensors},
    .adjust = adjust,
    .hf_model_types = NAMES("qwen3_moe"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = read_config,
};
