/* Phi-1, Phi-1.5 and Phi-2: attention and the FFN run side by side, on one LayerNorm. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_OUTPUT_NORM, "output_norm.weight", "final_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_OUTPUT, "output.weight", "../lm_head.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "self_attn.dense.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {WITHOUT(ROLE_FFN_NORM)},
    {WITHOUT(ROLE_GATE)},
    {ROLE_UP, "ffn_up.weight", "mlp.fc1.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "mlp.fc2.weight", DIM_FFN, DIM_WIDTH, 0},
    {0},
};

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    layer->topology = PARALLEL;
    use_attention(reader, config, layer);
    use_dense_ffn(reader, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24,
                           "num_attention_heads": 32, "layer_norm_eps": 1e-5,
                           "partial_rotary_factor": 0.5, "tie_word_embeddings": false));
    hf_require(reader, JSON("qk_layernorm": false));
    hf_read_sizes(reader);
    hf_read_rope(reader);
    reader->hf->has_output_bias = true;
}

const struct family phi2_family = {
    .name = "phi2",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .norm = NORM_LAYER,
    .activation = ACTIVATION_GELU_TANH,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("phi"),
    .hf_read_config = read_hf_config,
};
