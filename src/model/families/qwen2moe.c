/* Qwen1.5-MoE and Qwen2-57B-A14B: routed experts beside a shared one. */
#include "model/hf_config.h"

static void adjust(struct key_reader *reader, struct model_settings *settings) {
    size_t ffn = settings->layer[0].ffn;
    settings_read_experts(reader, settings, true);
    /* Early files give only the width of the chosen experts together. */
    if (settings->routing.experts && !key_find(reader, "expert_feed_forward_length"))
        settings->expert_ffn = ffn / settings->routing.used;
}

static void read_config(struct config_reader *reader) {
    config_read_decoder(reader);
    config_read_experts(reader, false);
}

const struct family qwen2moe_family = {
    .name = "qwen2moe",
    .tables = {shared_expert_tensors, decoder_tensors},
    .adjust = adjust,
    .hf_model_types = NAMES("qwen2_moe"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = read_config,
};
