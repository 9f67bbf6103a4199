/* ChatGLM2, ChatGLM3 and GLM-4-9B: fused tensors, and RoPE on half of each head. */
#include "model/families/common.h"

/* The publisher's names come first, and then transformers'. */
static const struct tensor_spec tensors[] = {
    {ROLE_EMBEDDING, "token_embd.weight", "embedding.word_embeddings.weight|embed_tokens.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_OUTPUT_NORM, "output_norm.weight", "encoder.final_layernorm.weight|norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_OUTPUT, "output.weight", "output_layer.weight|../lm_head.weight", DIM_WIDTH, DIM_VOCABULARY, TENSOR_OPTIONAL},
    {ROLE_QKV, "attn_qkv.weight", "self_attention.query_key_value.weight", DIM_WIDTH, DIM_QKV, TENSOR_OPTIONAL},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "self_attention.dense.weight|self_attn.o_proj.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_GATE_UP, "ffn_up.weight", "mlp.dense_h_to_4h.weight|mlp.gate_up_proj.weight", DIM_WIDTH, DIM_GATE_UP, 0},
    {ROLE_DOWN, "ffn_down.weight", "mlp.dense_4h_to_h.weight|mlp.down_proj.weight", DIM_FFN, DIM_WIDTH, 0},
    {0},
};

static void read_own_names(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    hf_require(reader, JSON("rmsnorm": true, "post_layer_norm": true, "original_rope": true,
                            "apply_residual_connection_post_layernorm": false));
    hf->head_size = hf_get_size(reader, "kv_channels", 128);
    hf_read_decoder(reader);
    hf_copy_size(reader, "seq_length", "context_length", 2048);
    hf_copy_size(reader, "ffn_hidden_size", "feed_forward_length", 0);
    if (hf_get_flag(reader, "multi_query_attention", false))
        hf_copy_size(reader, "multi_query_group_num", "attention.head_count_kv", 1);
    hf_put_number(reader, "attention.layer_norm_rms_epsilon",
                  hf_get_number(reader, "layernorm_epsilon", 1e-5));
    hf_put_number(reader, "rope.freq_base", 1e4 * hf_get_number(reader, "rope_ratio", 1));
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("partial_rotary_factor": 0.5, "head_dim": 128, "rms_norm_eps": 1.5625e-7,
                           "max_position_embeddings": 131072, "tie_word_embeddings": false));
    if (hf_is(reader, "model_type", "chatglm"))
        read_own_names(reader);
    else
        hf_read_decoder(reader);
}

const struct family chatglm_family = {
    .name = "chatglm",
    .tables = {tensors, decoder_tensors},
    .hf_ignored = NAMES("rotary_pos_emb."),
    .norm_epsilon = 1.5625e-7f,
    .rope_base = 1e4f,
    .rope_adjacent_pairs = true,
    .hf_model_types = NAMES("chatglm", "glm"),
    .hf_layer_prefix = "encoder.layers.",
    .hf_read_config = read_hf_config,
};
