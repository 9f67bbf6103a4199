/* Nemotron-4 and Minitron: LayerNorm, partial RoPE, and an FFN with a squared ReLU and no gate. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_OUTPUT_NORM, "output_norm.weight", "norm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "input_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_FFN_NORM, "ffn_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {WITHOUT(ROLE_GATE)},
    {0},
};

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("partial_rotary_factor": 0.5, "max_position_embeddings": 4096));
    hf_read_decoder(reader);
    hf_put_number(reader, "attention.layer_norm_epsilon", hf_get_number(reader, "norm_eps", 1e-5));
}

const struct family nemotron_family = {
    .name = "nemotron",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .norm = NORM_LAYER,
    .activation = ACTIVATION_RELU_SQUARED,
    .hf_model_types = NAMES("nemotron"),
    .hf_read_config = read_hf_config,
};
