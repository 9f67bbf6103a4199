/* GPT-2: learned positions, LayerNorm, and a feed-forward network with no gate. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_EMBEDDING, "token_embd.weight", "wte.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_POSITION_EMBEDDING, "position_embd.weight", "wpe.weight", DIM_WIDTH, DIM_POSITIONS, 0},
    {ROLE_OUTPUT_NORM, "output_norm.weight", "ln_f.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_OUTPUT, "output.weight", "../lm_head.weight", DIM_WIDTH, DIM_VOCABULARY, TENSOR_OPTIONAL},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "ln_1.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_QKV, "attn_qkv.weight", "attn.c_attn.weight", DIM_WIDTH, DIM_QKV, HF_TRANSPOSE},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "attn.c_proj.weight", DIM_ATTENDED, DIM_WIDTH, HF_TRANSPOSE},
    {ROLE_FFN_NORM, "ffn_norm.weight", "ln_2.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_UP, "ffn_up.weight", "mlp.c_fc.weight", DIM_WIDTH, DIM_FFN, HF_TRANSPOSE},
    {ROLE_DOWN, "ffn_down.weight", "mlp.c_proj.weight", DIM_FFN, DIM_WIDTH, HF_TRANSPOSE},
    {0},
};

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("layer_norm_eps": 1e-5, "max_position_embeddings": 1024,
                           "tie_word_embeddings": true));
    hf_require(reader, JSON("scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false));
    hf_read_sizes(reader);
    hf_copy_size(reader, "intermediate_size", "feed_forward_length", 4 * reader->hf->width);
}

const struct family gpt2_family = {
    .name = "gpt2",
    .tables = {tensors},
    .norm_epsilon = 1e-5f,
    .norm = NORM_LAYER,
    .activation = ACTIVATION_GELU_TANH,
    .hf_model_types = NAMES("gpt2"),
    .hf_layer_prefix = "h.",
    .hf_ignored = NAMES(".attn.bias", ".attn.masked_bias"), /* the causal mask */
    .hf_read_config = read_hf_config,
};
