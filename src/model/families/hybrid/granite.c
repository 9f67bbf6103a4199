/* Granite: a Llama with multipliers on its embedding, scores, residual branches and logits. It may
 * have experts beside a shared one, and Granite 4 has Mamba-2 in most layers. */
#include "model/families/hybrid/mamba2.h"

static const struct tensor_spec tensors[] = {
    {ROLE_GATE_UP, NOT_IN_GGUF, "shared_mlp.input_linear.weight", DIM_WIDTH, DIM_GATE_UP, TENSOR_OPTIONAL | HF_SPLIT},
    {ROLE_DOWN, "ffn_down.weight", "mlp.down_proj.weight|shared_mlp.output_linear.weight", DIM_FFN, DIM_WIDTH, 0},
    {ROLE_SHARED_GATE_UP, NOT_IN_GGUF, "shared_mlp.input_linear.weight", DIM_WIDTH, DIM_SHARED_GATE_UP, HF_SPLIT},
    {ROLE_SHARED_DOWN, "ffn_down_shexp.weight", "shared_mlp.output_linear.weight", DIM_SHARED_FFN, DIM_WIDTH, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "block_sparse_moe.router.layer.weight|block_sparse_moe.router.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", "block_sparse_moe.input_linear.weight|block_sparse_moe.experts.gate_up_proj", DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL | HF_SPLIT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "block_sparse_moe.output_linear.weight|block_sparse_moe.experts.down_proj", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT},
    {0},
};

static void configure(struct key_reader *reader, struct model_config *config) {
    config->embedding_scale = key_positive(reader, "embedding_scale", 1);
    config->logit_scale = 1 / key_positive(reader, "logit_scale", 1);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    if (has_kv_heads(reader, layer) || !family_tensor(config->family, ROLE_SSM_IN))
        use_attention(reader, config, layer);
    else
        use_mamba2(reader, layer);
    /* llama.cpp's files say by this key whether there is RoPE at all. */
    if (!key_flag(reader, "rope.scaling.finetuned", true))
        layer->attention.rope = NO_ROPE;
    use_ffn(reader, config, layer);
    if (layer->moe.routing.experts)
        layer->moe.shared_width =
            key_size(reader, "expert_shared_feed_forward_length", 0, 0, MAX_WIDTH);
    layer->residual_scale = key_positive(reader, "residual_scale", 1);
}

static void read_granite(struct hf_reader *reader) {
    hf_read_sizes(reader);
    hf_read_rope(reader);
    hf_put_number(reader, "embedding_scale", hf_get_number(reader, "embedding_multiplier", 1));
    hf_put_number(reader, "attention.scale", hf_get_number(reader, "attention_multiplier", 1));
    hf_put_number(reader, "residual_scale", hf_get_number(reader, "residual_multiplier", 1));
    hf_put_number(reader, "logit_scale", hf_get_number(reader, "logits_scaling", 1));
    size_t shared = hf_get_count(reader, "shared_intermediate_size");
    if (hf_get_count(reader, "num_local_experts")) {
        hf_read_experts(reader, true);
        hf_put_size(reader, "expert_shared_feed_forward_length", shared);
    } else if (shared) {
        hf_put_size(reader, "feed_forward_length", shared);
    }
}

extern const struct family granite_family, granitemoe_family;

static void read_hybrid(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    uint32_t attends[MAX_LAYERS];
    hf_assume(reader, JSON("shared_intermediate_size": 1024));
    hf_read_layer_count(reader);
    hf_read_layer_list(reader, "layer_types",
                       NAMES("mamba", "attention", "linear_attention", "full_attention"), attends);
    bool has_mamba = false;
    for (size_t i = 0; i < hf->layers; i++)
        has_mamba |= !(attends[i] %= 2);
    /* llama.cpp knows those with no Mamba-2 by the older names. */
    if (!has_mamba)
        hf_set_family(reader, hf_get_count(reader, "num_local_experts") ? &granitemoe_family
                                                                        : &granite_family);
    read_granite(reader);
    hf_put_flag(reader, "rope.scaling.finetuned", hf_is(reader, "position_embedding_type", "rope"));
    reader->has_read_layer_types = true;
    if (!has_mamba)
        return;
    hf_put_kv_heads(reader, attends);
    size_t heads = hf_get_size(reader, "mamba_n_heads", 128);
    hf_put_mamba2(
        reader,
        (struct ssm_shape){.heads = heads,
                           .head_size = hf_get_size(reader, "mamba_expand", 2) * hf->width / heads,
                           .groups = hf_get_size(reader, "mamba_n_groups", 1),
                           .state_size = hf_get_size(reader, "mamba_d_state", 256),
                           .conv_size = hf_get_size(reader, "mamba_d_conv", 4)});
}

#define GRANITE_FAMILY                                                                          \
    .norm_epsilon = 1e-6f, .rope_base = 1e4f, .rope_adjacent_pairs = true, .has_experts = true, \
    .routing.normalize = true, .configure = configure, .configure_layer = configure_layer

const struct family granite_family = {
    .name = "granite",
    .tables = {tensors, shared_experts_tensors, llama_tensors, decoder_tensors},
    GRANITE_FAMILY,
    .hf_model_types = NAMES("granite"),
    .hf_read_config = read_granite,
};

const struct family granitemoe_family = {
    .name = "granitemoe",
    .tables = {tensors, shared_experts_tensors, llama_tensors, decoder_tensors},
    GRANITE_FAMILY,
    .hf_model_types = NAMES("granitemoe", "granitemoeshared"),
    .hf_read_config = read_granite,
};

const struct family granitehybrid_family = {
    .name = "granitehybrid",
    .tables = {mamba2_tensors, tensors, shared_experts_tensors, llama_tensors, decoder_tensors},
    GRANITE_FAMILY,
    .hf_model_types = NAMES("granitemoehybrid"),
    .hf_read_config = read_hybrid,
};
