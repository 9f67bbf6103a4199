/* Qwen3: the plain decoder, with a norm on each head's query and key. */
#include "model/hf_config.h"

const struct family qwen3_family = {
    .name = "qwen3",
    .tables = {head_norm_tensors, decoder_tensors},
    .hf_model_types = NAMES("qwen3"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = config_read_decoder,
};
