/* Llama 2 and 3, Mistral, SmolLM and the models distilled into them. */
#include "model/family.h"

#define INTERLEAVED TENSOR_INTERLEAVE_HEADS

static const struct tensor_spec tensors[] = {
    /* clang-format off */
    {ROLE_QUERY, "attn_q.weight", "self_attn.q_proj.weight", DIM_WIDTH, DIM_QUERIES, INTERLEAVED},
    {ROLE_KEY, "attn_k.weight", "self_attn.k_proj.weight", DIM_WIDTH, DIM_KEYS, INTERLEAVED},
    {ROLE_QUERY_BIAS, "attn_q.bias", "self_attn.q_proj.bias", DIM_QUERIES, DIM_ONE, INTERLEAVED | TENSOR_OPTIONAL},
    {ROLE_KEY_BIAS, "attn_k.bias", "self_attn.k_proj.bias", DIM_KEYS, DIM_ONE, INTERLEAVED | TENSOR_OPTIONAL},
    {ROLE_GATE_BIAS, "ffn_gate.bias", "mlp.gate_proj.bias", DIM_FFN, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_UP_BIAS, "ffn_up.bias", "mlp.up_proj.bias", DIM_FFN, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_DOWN_BIAS, "ffn_down.bias", "mlp.down_proj.bias", DIM_WIDTH, DIM_ONE, TENSOR_OPTIONAL},
    {0},
    /* clang-format on */
};

const struct family llama_family = {
    .name = "llama",
    .hf_model_types = (const char *const[]){"llama", "mistral", NULL},
    .hf_layer_prefix = "model.layers.",
    .tensors = tensors,
    .shared_tensors = decoder_tensors,
    .rope_adjacent_pairs = true,
    .has_sliding_window = true,
};
