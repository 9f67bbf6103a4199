/* Qwen2 and Qwen2.5: the plain decoder, whose files have biases on queries, keys and values. */
#include "model/hf/config.h"

void qwen2_read_config(struct config_reader *reader) {
    /* clang-format off */
    config_assume(reader, JSON("max_position_embeddings": 32768, "sliding_window": 4096));
    /* clang-format on */
    config_read_decoder(reader);
}

const struct family qwen2_family = {
    .name = "qwen2",
    .tables = {decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .hf_model_types = NAMES("qwen2"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = qwen2_read_config,
};
