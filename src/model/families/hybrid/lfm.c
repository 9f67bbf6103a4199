/* LFM2 and LFM3: gated short convolutions, with attention in some layers. LFM3's attention has
 * windows and a gate for each head. */
#include "model/families/common.h"

#include "base/memory.h"

#include <math.h>

static const struct tensor_spec tensors[] = {
    {ROLE_OUTPUT_NORM, "token_embd_norm.weight", "embedding_norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "operator_norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_layernorm.weight|self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, 0},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_layernorm.weight|self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, 0},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "self_attn.out_proj.weight|self_attn.o_proj.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_CONV_IN, "shortconv.in_proj.weight", "conv.in_proj.weight", DIM_WIDTH, DIM_CONV_INPUTS, 0},
    {ROLE_CONV, "shortconv.conv.weight", "conv.conv.weight", DIM_TAPS, DIM_WIDTH, TENSOR_BIASED},
    {ROLE_CONV_OUT, "shortconv.out_proj.weight", "conv.out_proj.weight", DIM_WIDTH, DIM_WIDTH, 0},
    {ROLE_FFN_NORM, "ffn_norm.weight", "ffn_norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_GATE, "ffn_gate.weight", "feed_forward.w1.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_UP, "ffn_up.weight", "feed_forward.w3.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "feed_forward.w2.weight", DIM_FFN, DIM_WIDTH, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "feed_forward.gate.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", "feed_forward.expert_bias", DIM_EXPERTS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", "feed_forward.experts.gate_up_proj", DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL | HF_SPLIT},
    {ROLE_EXPERT_GATE, "ffn_gate_exps.weight", "feed_forward.experts.#.w1.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_UP, "ffn_up_exps.weight", "feed_forward.experts.#.w3.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "feed_forward.experts.#.w2.weight|feed_forward.experts.down_proj", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT},
    {0},
};

static const struct tensor_alias aliases[] = {{ROLE_OUTPUT_NORM, "output_norm.weight"}, {0}};

static const struct tensor_spec lfm3_tensors[] = {
    {ROLE_OUTPUT_NORM, "output_norm.weight", "embedding_norm.weight|norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_HEAD_GATE, "attn_gate.weight", "self_attn.g_proj.weight", DIM_WIDTH, DIM_HEADS, TENSOR_OPTIONAL},
    {ROLE_ATTENTION_RESULT_NORM, "post_attention_norm.weight", "post_operator_norm.weight", DIM_WIDTH, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_FFN_RESULT_NORM, "post_ffw_norm.weight", "post_ffn_norm.weight", DIM_WIDTH, DIM_ONE, TENSOR_OPTIONAL},
    {0},
};

static void configure_lfm3(struct key_reader *reader, struct model_config *config) {
    rope_configure_window(reader, config, config->head_size);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    if (has_kv_heads(reader, layer))
        use_attention(reader, config, layer);
    else
        use_short_conv(reader, config, layer);
    use_leading_dense_ffn(reader, config, layer);
}

/* `kinds` gets 0 for a convolution, 1 for full attention and 2 for a window. */
static void read_layers(struct hf_reader *reader, const char *const *names,
                        uint32_t kinds[MAX_LAYERS]) {
    uint32_t listed[MAX_LAYERS];
    hf_read_sizes(reader);
    hf_read_rope(reader);
    hf_copy_size(reader, "conv_L_cache", "shortconv.l_cache", 3);
    if (!hf_read_layer_list(reader, "layer_types", names, kinds)) {
        if (!hf_find(reader, "full_attn_idxs"))
            hf_refuse(reader, "layer_types is missing");
        for (size_t i = hf_get_layers(reader, "full_attn_idxs", 0, listed); i-- > 0;)
            kinds[listed[i]] = 1;
    }
    hf_put_kv_heads(reader, kinds);
    if (hf_find(reader, "tie_embedding"))
        reader->hf->presence[ROLE_OUTPUT] =
            hf_get_flag(reader, "tie_embedding", true) ? ABSENT : PRESENT;
}

static void read_lfm2(struct hf_reader *reader) {
    uint32_t kinds[MAX_LAYERS];
    hf_assume(reader, JSON("rope_theta": 1e6, "rms_norm_eps": 1e-5,
                           "max_position_embeddings": 128000, "block_ffn_dim_multiplier": 1));
    read_layers(reader, NAMES("conv", "full_attention"), kinds);
    size_t width = hf_get_size(reader, "block_ff_dim", hf_get_count(reader, "intermediate_size"));
    if (hf_get_flag(reader, "block_auto_adjust_ff_dim", true)) {
        width = 2 * width / 3;
        if (hf_find(reader, "block_ffn_dim_multiplier"))
            width = round_up(
                (size_t)fmin(hf_get_number(reader, "block_ffn_dim_multiplier", 1) * (double)width,
                             INT32_MAX),
                hf_get_size(reader, "block_multiple_of", 256));
    }
    hf_put_size(reader, "feed_forward_length", width);
}

static void read_lfm2moe(struct hf_reader *reader) {
    uint32_t kinds[MAX_LAYERS];
    hf_assume(reader, JSON("rope_theta": 1e6, "rms_norm_eps": 1e-5,
                           "max_position_embeddings": 128000, "num_dense_layers": 2));
    read_layers(reader, NAMES("conv", "full_attention"), kinds);
    reader->hf->presence[ROLE_SELECTION_BIAS] =
        hf_get_presence(reader, "use_expert_bias", true);
    hf_read_routed_experts(reader);
    hf_put_size(reader, "leading_dense_block_count", hf_get_count(reader, "num_dense_layers"));
}

static void read_lfm3(struct hf_reader *reader) {
    enum presence *presence = reader->hf->presence;
    uint32_t kinds[MAX_LAYERS];
    bool slides[MAX_LAYERS];
    hf_assume(reader, JSON("head_dim": 128, "rms_norm_eps": 1e-5, "max_position_embeddings": 128000,
                           "conv_L_cache": 7,
                           "rope_parameters": {"full_attention": { "rope_type": "proportional",
                           "rope_theta": 1e6, "partial_rotary_factor": 0.5}}));
    read_layers(reader, NAMES("conv", "full_attention", "sliding_attention"), kinds);
    for (size_t i = 0; i < reader->hf->layers; i++)
        slides[i] = kinds[i] == 2;
    hf_put_array(reader, "attention.sliding_window_pattern", META_BOOL, slides, reader->hf->layers);
    hf_copy_size(reader, "sliding_window", "attention.sliding_window", 256);
    hf_read_window_rope(reader, reader->hf->head_size);
    presence[ROLE_HEAD_GATE] = hf_get_presence(reader, "use_attention_gate", true);
    presence[ROLE_ATTENTION_RESULT_NORM] = presence[ROLE_FFN_RESULT_NORM] =
        hf_get_presence(reader, "use_sandwich_norm", true);
}

#define LFM_FAMILY                                                        \
    .norm_epsilon = 1e-5f, .rope_base = 1e6f, .has_sliding_window = true, \
    .configure_layer = configure_layer

const struct family lfm2_family = {
    .name = "lfm2",
    .tables = {tensors, decoder_tensors},
    .tensor_aliases = aliases,
    LFM_FAMILY,
    .hf_model_types = NAMES("lfm2"),
    .hf_read_config = read_lfm2,
};

const struct family lfm2moe_family = {
    .name = "lfm2moe",
    .tables = {tensors, decoder_tensors},
    .tensor_aliases = aliases,
    LFM_FAMILY,
    .has_experts = true,
    .routing = {.gating = GATING_SIGMOID, .normalize = true},
    .hf_model_types = NAMES("lfm2_moe"),
    .hf_read_config = read_lfm2moe,
};

const struct family lfm3_family = {
    .name = "lfm3",
    .tables = {lfm3_tensors, tensors, decoder_tensors},
    LFM_FAMILY,
    .configure = configure_lfm3,
    .hf_model_types = NAMES("lfm3"),
    .hf_read_config = read_lfm3,
};
