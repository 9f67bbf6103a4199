/* Qwen3 with experts. */
#include "model/families/common.h"

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    layer->moe.routing.normalize = true;
    use_experts(reader, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_read_qwen(reader);
    /* This model's code has no max_window_layers to undo it. */
    if (hf_find(reader, "sliding_window"))
        hf_require(reader, JSON("use_sliding_window": false));
    hf_read_experts(reader, false);
}

const struct family qwen3moe_family = {
    .name = "qwen3moe",
    .tables = {head_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("qwen3_moe"),
    .hf_read_config = read_hf_config,
};
