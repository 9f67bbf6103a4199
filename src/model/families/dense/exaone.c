/* EXAONE 3 is a Llama under other names. EXAONE 4 has its norms after the sublayers, and if it has
 * window layers, RoPE only in those. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_EMBEDDING, "token_embd.weight", "wte.weight|embed_tokens.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_OUTPUT_NORM, "output_norm.weight", "ln_f.weight|norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "ln_1.weight|input_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_QUERY, "attn_q.weight", "attn.attention.q_proj.weight|self_attn.q_proj.weight", DIM_WIDTH, DIM_QUERIES, 0},
    {ROLE_KEY, "attn_k.weight", "attn.attention.k_proj.weight|self_attn.k_proj.weight", DIM_WIDTH, DIM_KEYS, 0},
    {ROLE_VALUE, "attn_v.weight", "attn.attention.v_proj.weight|self_attn.v_proj.weight", DIM_WIDTH, DIM_VALUES, 0},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "attn.attention.out_proj.weight|self_attn.o_proj.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_FFN_NORM, "ffn_norm.weight", "ln_2.weight|post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_GATE, "ffn_gate.weight", "mlp.c_fc_0.weight|mlp.gate_proj.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_UP, "ffn_up.weight", "mlp.c_fc_1.weight|mlp.up_proj.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "mlp.c_proj.weight|mlp.down_proj.weight", DIM_FFN, DIM_WIDTH, 0},
    {0},
};

static void read_exaone(struct hf_reader *reader) {
    hf_assume(reader, JSON("rms_norm_eps": 1e-5, "max_position_embeddings": 4096));
    hf_read_decoder(reader);
    hf_copy_number(reader, "layer_norm_epsilon", "attention.layer_norm_rms_epsilon");
}

const struct family exaone_family = {
    .name = "exaone",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .hf_model_types = NAMES("exaone"),
    .hf_layer_prefix = "h.",
    .hf_read_config = read_exaone,
};

static const struct tensor_spec exaone4_tensors[] = {
    {WITHOUT(ROLE_ATTENTION_NORM)},
    {WITHOUT(ROLE_FFN_NORM)},
    {ROLE_ATTENTION_RESULT_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_FFN_RESULT_NORM, "post_ffw_norm.weight", "post_feedforward_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {0},
};

enum { WINDOW_PERIOD = 4 };

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_mixed_attention(reader, config, layer, WINDOW_PERIOD);
    if (config->sliding_window && !layer->state.window)
        layer->attention.rope = NO_ROPE;
    use_dense_ffn(reader, layer);
}

static void read_exaone4(struct hf_reader *reader) {
    hf_assume(reader, JSON("rms_norm_eps": 1e-5, "sliding_window": 4096));
    hf_read_sizes(reader);
    hf_read_rope(reader);
    /* The pattern is a period, or that many letters. */
    json_object *pattern = hf_find(reader, "sliding_window_pattern");
    if (!hf_find(reader, "sliding_window"))
        return;
    hf_read_mixed_windows(reader,
                          json_is_text(pattern, "LLLG")
                              ? WINDOW_PERIOD
                              : hf_get_size(reader, "sliding_window_pattern", WINDOW_PERIOD));
}

const struct family exaone4_family = {
    .name = "exaone4",
    .tables = {exaone4_tensors, head_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .has_sliding_window = true,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("exaone4"),
    .hf_read_config = read_exaone4,
};
