/* Qwen2 and Qwen2.5: the plain decoder, whose files have biases on queries, keys and values. */
#include "model/families/common.h"

const struct family qwen2_family = {
    .name = "qwen2",
    .tables = {decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .hf_model_types = NAMES("qwen2"),
    .hf_read_config = hf_read_qwen,
};
