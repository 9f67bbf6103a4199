/* Phi-3, Phi-3.5-mini and Phi-4: the plain decoder, with its input matrices stored as one. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_QKV, "attn_qkv.weight", "self_attn.qkv_proj.weight", DIM_WIDTH, DIM_QKV, TENSOR_OPTIONAL},
    {ROLE_GATE_UP, "ffn_up.weight", "mlp.gate_up_proj.weight", DIM_WIDTH, DIM_GATE_UP, 0},
    {0},
};

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    /* The long-context models name a window that no text fills, which would only bar rewinding. */
    if (layer->state.window >= config->positions)
        layer->state.window = 0;
    use_dense_ffn(reader, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("rms_norm_eps": 1e-5, "max_position_embeddings": 4096,
                           "original_max_position_embeddings": 4096));
    hf_read_decoder(reader);
}

const struct family phi3_family = {
    .name = "phi3",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .has_sliding_window = true,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("phi3"),
    .hf_read_config = read_hf_config,
};
