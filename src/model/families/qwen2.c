/* Qwen2 and Qwen2.5: the plain decoder, whose files have biases on queries, keys and values. */
#include "model/family.h"

const struct family qwen2_family = {
    .name = "qwen2",
    .hf_model_types = (const char *const[]){"qwen2", NULL},
    .hf_layer_prefix = "model.layers.",
    .shared_tensors = decoder_tensors,
};
