/* MiMo-V2: short windows with sinks in most layers, values narrower than keys, and experts. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_SINKS, "attn_sinks.weight", "self_attn.attention_sink_bias|self_attn.sinks", DIM_HEADS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", "mlp.gate.e_score_correction_bias", DIM_EXPERTS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_FFN_NORM, "ffn_norm.weight", "post_attention_layernorm.weight|pre_mlp_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_MTP_OUTPUT_NORM, "layer_output_norm.weight", "final_layernorm.weight", DIM_WIDTH, DIM_ONE, TENSOR_OPTIONAL},
    {0},
};

static const struct tensor_alias aliases[] = {
    {.role = ROLE_MTP_OUTPUT_NORM, .name = "nextn.shared_head_norm.weight"},
    {0},
};

enum { WINDOW_PERIOD = 6 };

static void configure(struct key_reader *reader, struct model_config *config) {
    rope_configure_window(reader, config, config->ropes[MAIN_ROPE].size);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    layer->attention.value_scale = key_positive(reader, "attention.value_scale", 0);
    use_ffn_as_stored(reader, config, layer);
}

static void read_attention(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    uint32_t pattern[MAX_LAYERS], kv_heads[MAX_LAYERS];
    bool slides[MAX_LAYERS];
    hf_read_layer_types(reader, "sliding_attention", WINDOW_PERIOD, slides);
    bool has_types = hf_find(reader, "layer_types");
    bool has_pattern = hf_read_layer_list(reader, "hybrid_layer_pattern", NULL, pattern);
    size_t full = hf_get_size(reader, "num_key_value_heads", 4);
    size_t value_size = hf_copy_size(reader, "v_head_dim", "attention.value_length", 128);
    size_t sliding = hf_get_size(reader, "swa_num_key_value_heads", 2 * full);
    for (size_t i = 0; i < hf->layers; i++) {
        slides[i] = has_types ? slides[i] : has_pattern ? pattern[i]
                                                        : slides[i] && i;
        kv_heads[i] = (uint32_t)(slides[i] ? sliding : full);
    }
    hf_put_array(reader, "attention.sliding_window_pattern", META_BOOL, slides, hf->layers);
    hf_put_array(reader, "attention.head_count_kv", META_U32, kv_heads, hf->layers);
    hf_put_mtp_item(reader, "attention.sliding_window_pattern", true);
    hf_put_mtp_item(reader, "attention.head_count_kv", (double)sliding);
    if (hf_get_size(reader, "swa_num_attention_heads", hf->heads) != hf->heads ||
        hf_get_size(reader, "swa_head_dim", hf->head_size) != hf->head_size ||
        hf_get_size(reader, "swa_v_head_dim", value_size) != value_size)
        hf_refuse(reader, "swa_num_attention_heads, swa_head_dim and swa_v_head_dim must be those "
                          "of the full layers");
    /* The publisher's size leaves out the token itself. Its chunk size is the same thing again. */
    size_t before = hf_get_count(reader, "sliding_window_size");
    hf_put_size(reader, "attention.sliding_window",
                before ? before + 1 : hf_get_size(reader, "sliding_window", 129));
    hf_find(reader, "attention_chunk_size");
    hf_copy_number(reader, "attention_value_scale", "attention.value_scale");
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("head_dim": 192, "rope_theta": 5e6, "partial_rotary_factor": 0.334,
                           "rms_norm_eps": 1e-5, "attention_value_scale": 0.707,
                           "max_position_embeddings": 131072));
    hf_require(reader, JSON("n_shared_experts": 0));
    hf_read_sizes(reader);
    hf_copy_number(reader, "layernorm_epsilon", "attention.layer_norm_rms_epsilon");
    hf_read_rope(reader);
    hf_read_window_rope(reader, reader->hf->rope_size);
    read_attention(reader);
    hf_read_routed_experts(reader);
    size_t dense = hf_count_leading(reader, "moe_layer_freq", NULL, 1);
    hf_put_size(reader, "leading_dense_block_count",
                hf_count_leading(reader, "mlp_layer_types", NAMES("dense", "sparse"), dense));
}

const struct family mimo2_family = {
    .name = "mimo2",
    .tables = {tensors, decoder_tensors, mtp_tensors},
    .tensor_aliases = aliases,
    .norm_epsilon = 1e-5f,
    .rope_base = 5e6f,
    .has_sliding_window = true,
    .has_experts = true,
    .routing = {.gating = GATING_SIGMOID, .normalize = true},
    .mtp_takes_raw_rows = true,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("mimo_v2_flash", "mimo_v2"),
    .hf_read_config = read_hf_config,
};
