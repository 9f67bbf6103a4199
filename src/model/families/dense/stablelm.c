/* StableLM: LayerNorm and partial RoPE. The 12B has a norm of its own for each head, and runs
 * attention and the FFN side by side. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_QUERIES_NORM, "attn_q_norm.weight", "self_attn.q_layernorm.norms.#.weight", DIM_HEAD, DIM_HEADS, TENSOR_OPTIONAL},
    {ROLE_KEYS_NORM, "attn_k_norm.weight", "self_attn.k_layernorm.norms.#.weight", DIM_HEAD, DIM_KV_HEADS, TENSOR_OPTIONAL},
    {ROLE_FFN_NORM, "ffn_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, TENSOR_OPTIONAL},
    {0},
};

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    /* llama.cpp's converter sets this key for sequential models too, so the tensors decide. */
    key_find(reader, "use_parallel_residual");
    if (reader->tensor_count &&
        !key_has_tensor(reader, config->family, ROLE_FFN_NORM, layer->index))
        layer->topology = PARALLEL_ON_ONE_NORM;
    use_attention(reader, config, layer);
    layer->attention.norms_by_head =
        key_has_tensor(reader, config->family, ROLE_QUERIES_NORM, layer->index) ||
        key_has_tensor(reader, config->family, ROLE_KEYS_NORM, layer->index);
    use_dense_ffn(reader, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    enum presence *presence = reader->hf->presence;
    hf_assume(reader, JSON("layer_norm_eps": 1e-5, "partial_rotary_factor": 0.25,
                           "max_position_embeddings": 4096, "tie_word_embeddings": false));
    hf_read_sizes(reader);
    hf_read_rope(reader);
    bool is_parallel = hf_get_flag(reader, "use_parallel_residual", false);
    hf_put_flag(reader, "use_parallel_residual", is_parallel);
    presence[ROLE_FFN_NORM] = is_parallel ? ABSENT : PRESENT;
    presence[ROLE_QUERIES_NORM] = presence[ROLE_KEYS_NORM] =
        hf_get_presence(reader, "qk_layernorm", false);
}

const struct family stablelm_family = {
    .name = "stablelm",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .norm = NORM_LAYER,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("stablelm"),
    .hf_read_config = read_hf_config,
};
