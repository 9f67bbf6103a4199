/* GPT-NeoX and Pythia: LayerNorm, partial RoPE, and usually attention and the FFN side by side. */
#include "model/families/common.h"

#include "base/memory.h"

#include <string.h>

static const struct tensor_spec tensors[] = {
    {ROLE_EMBEDDING, "token_embd.weight", "embed_in.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_OUTPUT_NORM, "output_norm.weight", "final_layer_norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_OUTPUT, "output.weight", "../embed_out.weight|../lm_head.weight", DIM_WIDTH, DIM_VOCABULARY, TENSOR_OPTIONAL},
    {ROLE_QKV, "attn_qkv.weight", "attention.query_key_value.weight", DIM_WIDTH, DIM_QKV, HF_QKV_BY_HEAD},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "attention.dense.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {WITHOUT(ROLE_GATE)},
    {ROLE_UP, "ffn_up.weight", "mlp.dense_h_to_4h.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "mlp.dense_4h_to_h.weight", DIM_FFN, DIM_WIDTH, 0},
    {0},
};

/* The 20B has this, and Pythia the exact GELU. */
static bool is_tanh_gelu(const char *name) {
    return is_in_list(name, activation_names(ACTIVATION_GELU_TANH));
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    layer->topology = key_flag(reader, "use_parallel_residual", true) ? PARALLEL : SEQUENTIAL;
    use_attention(reader, config, layer);
    use_dense_ffn(reader, layer);
    if (is_tanh_gelu(key_text(reader, "hidden_activation", "")))
        layer->activation.gate = ACTIVATION_GELU_TANH;
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("layer_norm_eps": 1e-5, "rotary_pct": 0.25,
                           "tie_word_embeddings": false));
    if (is_tanh_gelu(json_name(hf_find(reader, "hidden_activation")))) {
        reader->hf->activation = ACTIVATION_GELU_TANH;
        const char *name = *activation_names(ACTIVATION_GELU_TANH);
        hf_put(reader, "hidden_activation", META_STRING, &(struct meta_string){name, strlen(name)});
    }
    hf_read_sizes(reader);
    hf_put_size(reader, "attention.head_count_kv", reader->hf->heads);
    hf_read_rope(reader);
    hf_put_flag(reader, "use_parallel_residual",
                hf_get_flag(reader, "use_parallel_residual", true));
}

const struct family gptneox_family = {
    .name = "gptneox",
    .tables = {tensors, decoder_tensors},
    .hf_ignored = NAMES("attention.bias", "attention.masked_bias"),
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .norm = NORM_LAYER,
    .activation = ACTIVATION_GELU,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("gpt_neox"),
    .hf_read_config = read_hf_config,
};
