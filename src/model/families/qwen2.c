/* Qwen2 and Qwen2.5: the plain decoder, whose files have biases on queries, keys and values. */
#include "model/hf_config.h"

const struct family qwen2_family = {
    .name = "qwen2",
    .tables = {decoder_tensors},
    .hf_model_types = NAMES("qwen2"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = config_read_decoder,
};
