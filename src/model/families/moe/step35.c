/* Step 3.5 and 3.7 Flash: window layers with more heads than the full ones, a gate for each head,
 * and experts with a clamped SwiGLU. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_OUTPUT_NORM, "output_norm.weight", "norm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_ROPE_DIVISORS, "rope_freqs.weight", NULL, DIM_HEAD_PAIRS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "input_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, HF_ADD_ONE},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, HF_ADD_ONE},
    {ROLE_HEAD_GATE, "attn_gate.weight", "self_attn.g_proj.weight", DIM_WIDTH, DIM_HEADS, TENSOR_OPTIONAL},
    {ROLE_FFN_NORM, "ffn_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_SHARED_GATE, "ffn_gate_shexp.weight", "share_expert.gate_proj.weight|mlp.shared_experts.gate_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_UP, "ffn_up_shexp.weight", "share_expert.up_proj.weight|mlp.shared_experts.up_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_DOWN, "ffn_down_shexp.weight", "share_expert.down_proj.weight|mlp.shared_experts.down_proj.weight", DIM_SHARED_FFN, DIM_WIDTH, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "moe.gate.weight|mlp.gate.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", "moe.router_bias|mlp.gate.e_score_correction_bias", DIM_EXPERTS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_EXPERT_GATE, "ffn_gate_exps.weight", "moe.gate_proj.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_UP, "ffn_up_exps.weight", "moe.up_proj.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "moe.down_proj.weight|mlp.experts.down_proj", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT},
    {ROLE_MTP_EMBEDDING_NORM, "nextn.enorm.weight", "enorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_MTP_HIDDEN_NORM, "nextn.hnorm.weight", "hnorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_MTP_OUTPUT_NORM, "nextn.shared_head_norm.weight", "transformer.shared_head.norm.weight", DIM_WIDTH, DIM_ONE, TENSOR_OPTIONAL | HF_ADD_ONE},
    {0},
};

/* llama.cpp turns half of rope.dimension_count's channels in the full layers, and has no key. */
#define FULL_ROPE_KEY "rope.dimension_count_full"

static void configure(struct key_reader *reader, struct model_config *config) {
    struct rope_config *rope = &config->ropes[MAIN_ROPE];
    rope_configure_window(reader, config, rope->size);
    rope->size =
        key_size(reader, FULL_ROPE_KEY, (int64_t)rope->size / 2, 2, (int64_t)config->head_size);
    key_check(reader, rope->size % 2 == 0, "must be even");
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    key_require(reader, "moe_every_n_layers", 1);
    use_ffn_as_stored(reader, config, layer);
    use_clamps(reader, layer, ACTIVATION_CAPPED_SILU);
}

/* Gives the RoPE of one kind of layer the value that the publisher lists for each layer. */
static void regroup(struct hf_reader *reader, const char *list_key, const char *key,
                    const bool *slides) {
    json_object *list = hf_find(reader, list_key);
    for (size_t i = 0; json_object_is_type(list, json_type_array) && i < reader->hf->layers; i++)
        hf_add_to_rope(reader, slides[i] ? "sliding_attention" : "full_attention", key,
                       json_object_array_get_idx(list, i));
}

static void read_rope(struct hf_reader *reader, const bool *slides) {
    struct hf_config *hf = reader->hf;
    regroup(reader, "rope_theta", "rope_theta", slides);
    regroup(reader, "partial_rotary_factors", "partial_rotary_factor", slides);
    if (json_number(hf_find(reader, "rope_theta")) > 0)
        hf_add_to_rope(reader, "sliding_attention", "rope_theta", hf_find(reader, "rope_theta"));
    hf_read_rope(reader);
    hf_read_window_rope(reader, hf->head_size);
    hf_put_size(reader, "rope.dimension_count", hf->head_size);
    hf_put_size(reader, FULL_ROPE_KEY, hf->rope_size);
}

/* The publisher's list goes on past the layers, and transformers' has the rest apart. */
static bool mtp_head_slides(struct hf_reader *reader) {
    json_object *own = hf_find(reader, "mtp_layer_types");
    json_object *list = own ? own : hf_find(reader, "layer_types");
    return !json_object_is_type(list, json_type_array) ||
           !json_is_text(json_object_array_get_idx(list, own ? 0 : reader->hf->layers),
                         "full_attention");
}

static void read_attention(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    bool slides[MAX_LAYERS];
    uint32_t heads[MAX_LAYERS], kv_heads[MAX_LAYERS];
    json_object *other = hf_find(reader, "attention_other_setting");
    size_t own_heads = hf_size(reader, "attention_other_setting",
                               json_object_object_get(other, "num_attention_heads"), hf->heads);
    size_t groups =
        hf_get_size(reader, "num_attention_groups", hf_get_size(reader, "num_key_value_heads", 8));
    size_t own_groups = hf_size(reader, "attention_other_setting",
                                json_object_object_get(other, "num_attention_groups"), groups);
    own_heads = hf_get_size(reader, "num_sliding_attention_heads", own_heads);
    hf_read_layer_types(reader, "sliding_attention", 1, slides);
    for (size_t i = 0; i < hf->layers; i++) {
        heads[i] = (uint32_t)(slides[i] ? own_heads : hf->heads);
        kv_heads[i] = (uint32_t)(slides[i] ? own_groups : groups);
    }
    hf_put_array(reader, "attention.head_count", META_U32, heads, hf->layers);
    hf_put_array(reader, "attention.head_count_kv", META_U32, kv_heads, hf->layers);
    hf_put_array(reader, "attention.sliding_window_pattern", META_BOOL, slides, hf->layers);
    bool head_slides = mtp_head_slides(reader);
    hf_put_mtp_item(reader, "attention.head_count", (double)(head_slides ? own_heads : hf->heads));
    hf_put_mtp_item(reader, "attention.head_count_kv", (double)(head_slides ? own_groups : groups));
    hf_put_mtp_item(reader, "attention.sliding_window_pattern", head_slides);
    hf_put_size(reader, "attention.sliding_window", hf_get_count(reader, "sliding_window"));
    if (hf_get_size(reader, "query_pre_attn_scalar", hf->head_size) != hf->head_size)
        hf_refuse(reader, "query_pre_attn_scalar must equal head_dim");
    hf->presence[ROLE_HEAD_GATE] =
        hf_get_presence(reader, "use_head_wise_attn_gate", true);
    read_rope(reader, slides);
}

static void copy_limits(struct hf_reader *reader, const char *key, const char *gguf_key) {
    json_object *list = hf_find(reader, key);
    float limits[MAX_LAYERS] = {0};
    for (size_t i = 0; json_object_is_type(list, json_type_array) && i < reader->hf->layers; i++)
        limits[i] = (float)json_object_get_double(json_object_array_get_idx(list, i));
    hf_put_array(reader, gguf_key, META_F32, limits, reader->hf->layers);
    if (json_object_is_type(list, json_type_array))
        hf_put_mtp_item(reader, gguf_key,
                        json_object_get_double(json_object_array_get_idx(list, reader->hf->layers)));
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("head_dim": 128, "rms_norm_eps": 1e-5, "max_position_embeddings": 128000,
                           "n_shared_experts": 1, "first_k_dense_replace": 3));
    hf_require(reader, JSON("n_shared_experts": 1, "moe_every_n_layer": 1,
                            "moe_router_activation": "sigmoid", "norm_expert_weight": true,
                            "zero_centered": true));
    hf_read_sizes(reader);
    read_attention(reader);
    hf_read_routed_experts(reader);
    hf_copy_number(reader, "moe_router_scaling_factor", "expert_weights_scale");
    hf_copy_size(reader, "share_expert_dim", "expert_shared_feed_forward_length",
                 hf_get_count(reader, "share_expert_dims"));
    /* This lists the layers with experts, as text. The tensors show if the rest do not follow. */
    json_object *listed = hf_find(reader, "moe_layers_enum");
    size_t dense = json_object_is_type(listed, json_type_string)
                       ? strtoul(json_object_get_string(listed), NULL, 10)
                       : hf_get_count(reader, "first_k_dense_replace");
    hf_put_size(reader, "leading_dense_block_count",
                hf_count_leading(reader, "mlp_layer_types", NAMES("dense", "sparse"), dense));
    copy_limits(reader, "swiglu_limits", "swiglu_clamp_exp");
    copy_limits(reader, "swiglu_limits_shared", "swiglu_clamp_shexp");
}

const struct family step35_family = {
    .name = "step35",
    .tables = {tensors, decoder_tensors, mtp_tensors},
    .hf_ignored = NAMES("vit_"),
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .has_sliding_window = true,
    .has_experts = true,
    .routing.gating = GATING_SIGMOID,
    .mtp_takes_raw_rows = true,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("step3p5", "step3p7"),
    .hf_read_config = read_hf_config,
};
