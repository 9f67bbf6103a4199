/* Qwen3: the plain decoder, with a norm on each head's query and key. */
#include "model/settings.h"

static const struct tensor_spec tensors[] = {
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, 0},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, 0},
    {0},
};

const struct family qwen3_family = {
    .name = "qwen3",
    .hf_model_types = (const char *const[]){"qwen3", NULL},
    .hf_layer_prefix = "model.layers.",
    .tensors = tensors,
    .shared_tensors = decoder_tensors,
};

static void adjust_for_experts(struct key_reader *reader, struct model_settings *settings) {
    settings->routing.normalize = true;
    settings_read_experts(reader, settings, false);
}

const struct family qwen3moe_family = {
    .name = "qwen3moe",
    .hf_model_types = (const char *const[]){NULL},
    .hf_layer_prefix = "model.layers.",
    .tensors = tensors,
    .shared_tensors = decoder_tensors,
    .adjust = adjust_for_experts,
};
