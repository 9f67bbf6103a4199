/* Gemma 4's text model. Full layers have larger heads than window layers. The small sizes give
 * each layer an input of its own and share caches among layers, and one size has experts. */
#include "model/families/common.h"

#include <math.h>
#include <string.h>

static const struct tensor_spec tensors[] = {
    {ROLE_LAYER_INPUTS_EMBEDDING, "per_layer_token_embd.weight", "embed_tokens_per_layer.weight", DIM_LAYER_INPUTS, DIM_VOCABULARY, 0},
    {ROLE_LAYER_INPUTS_PROJECTION, "per_layer_model_proj.weight", "per_layer_model_projection.weight", DIM_WIDTH, DIM_LAYER_INPUTS, 0},
    {ROLE_LAYER_INPUTS_NORM, "per_layer_proj_norm.weight", "per_layer_projection_norm.weight", DIM_LAYER_INPUT, DIM_ONE, 0},
    {ROLE_VALUE, "attn_v.weight", "self_attn.v_proj.weight", DIM_WIDTH, DIM_VALUES, TENSOR_OPTIONAL},
    {ROLE_ATTENTION_RESULT_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_FFN_NORM, "ffn_norm.weight", "pre_feedforward_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_FFN_RESULT_NORM, "post_ffw_norm.weight", "post_feedforward_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_LAYER_SCALE, "layer_output_scale.weight", "layer_scalar", DIM_ONE, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_SHARED_GATE, "ffn_gate.weight", "mlp.gate_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_UP, "ffn_up.weight", "mlp.up_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_DOWN, "ffn_down.weight", "mlp.down_proj.weight", DIM_SHARED_FFN, DIM_WIDTH, 0},
    {ROLE_SHARED_RESULT_NORM, "post_ffw_norm_1.weight", "post_feedforward_layernorm_1.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ROUTER_NORM, "ffn_gate_inp.scale", "router.scale", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "router.proj.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_EXPERTS_NORM, "pre_ffw_norm_2.weight", "pre_feedforward_layernorm_2.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", "experts.gate_up_proj", DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "experts.down_proj", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_SCALES, "ffn_down_exps.scale", "router.per_expert_scale", DIM_EXPERTS, DIM_ONE, 0},
    {ROLE_EXPERTS_RESULT_NORM, "post_ffw_norm_2.weight", "post_feedforward_layernorm_2.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_LAYER_INPUT_GATE, "inp_gate.weight", "per_layer_input_gate.weight", DIM_WIDTH, DIM_LAYER_INPUT, 0},
    {ROLE_LAYER_INPUT_OUT, "proj.weight", "per_layer_projection.weight", DIM_LAYER_INPUT, DIM_WIDTH, 0},
    {ROLE_LAYER_INPUT_RESULT_NORM, "post_norm.weight", "post_per_layer_input_norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {0},
};

static const struct tensor_alias aliases[] = {
    {.role = ROLE_ATTENTION_RESULT_NORM, .name = "attn_post_norm.weight"},
    {.role = ROLE_FFN_NORM, .name = "ffn_pre_norm.weight"},
    {.role = ROLE_FFN_RESULT_NORM, .name = "ffn_post_norm.weight"},
    {.role = ROLE_LAYER_SCALE, .name = "layer_scalar"},
    {.role = ROLE_SHARED_RESULT_NORM, .name = "ffn_post_norm_1.weight"},
    {.role = ROLE_EXPERTS_NORM, .name = "ffn_pre_norm_2.weight"},
    {.role = ROLE_EXPERT_SCALES, .name = "ffn_gate_inp.per_expert_scale"},
    {.role = ROLE_EXPERTS_RESULT_NORM, .name = "ffn_post_norm_2.weight"},
    {0},
};

enum { WINDOW_PERIOD = 6 };
#define BIDIRECTIONAL_IMAGES "attention.bidirectional_images"

static size_t window_head_size(struct key_reader *reader) {
    return key_size(reader, "attention.key_length_swa", KEY_REQUIRED, 2, MAX_HEAD_SIZE);
}

static void configure(struct key_reader *reader, struct model_config *config) {
    config->embedding_scale = sqrtf((float)config->width);
    config->layer_input =
        key_size(reader, "embedding_length_per_layer_input", 0, 0, MAX_WIDTH / MAX_LAYERS);
    config->sliding_window =
        key_size(reader, "attention.sliding_window", KEY_REQUIRED, 0, INT32_MAX);
    rope_configure_window(reader, config, window_head_size(reader));
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    struct layer_state *state = &layer->state;
    use_mixed_attention(reader, config, layer, WINDOW_PERIOD);
    /* Some layers make their values with the keys' matrix. */
    key_require(reader, "attention.value_length", (double)config->head_size);
    if (state->window)
        state->key_size = state->value_size = window_head_size(reader);
    size_t sharing =
        key_size(reader, "attention.shared_kv_layers", 0, 0, (int64_t)config->layer_count);
    state->shares_kv = layer->index + sharing >= config->layer_count;
    layer->attention.scale = key_positive(reader, "attention.scale", 1);
    layer->attention.normalize_values = true;
    /* llama.cpp's files do not record this. The sizes with per-layer inputs are the causal ones. */
    layer->attention.unmasks_images =
        key_flag(reader, BIDIRECTIONAL_IMAGES, !config->layer_input) && state->window;
    use_ffn(reader, config, layer);
}

/* Newer files list the full layers' sizes layer by layer. Their tensors' shapes show whether all
 * are alike. */
static void read_overrides(struct hf_reader *reader, json_object *layers,
                           struct layer_state *full) {
    json_object_object_foreach(layers, layer, own) {
        json_object *head_size = json_object_object_get(own, "head_dim");
        json_object *kv_heads = json_object_object_get(own, "num_key_value_heads");
        if (!json_object_is_type(own, json_type_object) ||
            json_object_object_length(own) != !!head_size + !!kv_heads)
            hf_refuse(reader,
                      "per_layer_config gives layer %.20s a setting other than "
                      "head_dim and num_key_value_heads, which is not supported",
                      layer);
        full->key_size = hf_size(reader, "head_dim", head_size, full->key_size);
        full->kv_heads = hf_size(reader, "num_key_value_heads", kv_heads, full->kv_heads);
    }
}

static struct layer_state read_full_attention(struct hf_reader *reader, struct layer_state full) {
    json_object *layers = hf_find(reader, "per_layer_config");
    if (json_object_is_type(layers, json_type_object)) {
        read_overrides(reader, layers, &full);
        return full;
    }
    full.key_size = hf_get_size(reader, "global_head_dim", 512);
    if (hf_get_flag(reader, "attention_k_eq_v", false))
        full.kv_heads = hf_get_size(reader, "num_global_key_value_heads", full.kv_heads);
    return full;
}

/* The unified sizes have no layer inputs, and a wider window by default. */
static bool is_unified(struct hf_reader *reader) {
    return strstr(json_name(hf_find(reader, "model_type")), "_unified");
}

static void read_attention(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    struct layer_state window = {.kv_heads = hf_get_size(reader, "num_key_value_heads", hf->heads),
                                 .key_size = hf->head_size};
    struct layer_state full = read_full_attention(reader, window);
    bool slides[MAX_LAYERS];
    uint32_t kv_heads[MAX_LAYERS];
    hf_read_layer_types(reader, "sliding_attention",
                        hf_get_size(reader, "sliding_window_pattern", WINDOW_PERIOD), slides);
    slides[hf->layers - 1] = false;
    for (size_t i = 0; i < hf->layers; i++)
        kv_heads[i] = (uint32_t)(slides[i] ? window : full).kv_heads;
    hf_put_array(reader, "attention.sliding_window_pattern", META_BOOL, slides, hf->layers);
    hf_put_array(reader, "attention.head_count_kv", META_U32, kv_heads, hf->layers);
    hf_copy_size(reader, "sliding_window", "attention.sliding_window",
                 is_unified(reader) ? 1024 : 512);
    hf_put_size(reader, "attention.key_length", full.key_size);
    hf_put_size(reader, "attention.value_length", full.key_size);
    hf_put_size(reader, "attention.key_length_swa", window.key_size);
    hf_put_size(reader, "attention.value_length_swa", window.key_size);
    hf_put_size(reader, "rope.dimension_count_swa", window.key_size);
    hf->head_size = full.key_size;
}

/* Layers that share a KV cache may spend what that saves on a wider feed-forward network. */
static void read_shared_kv(struct hf_reader *reader) {
    size_t layers = reader->hf->layers, count = hf_get_count(reader, "num_kv_shared_layers");
    hf_put_size(reader, "attention.shared_kv_layers", count);
    if (!hf_get_flag(reader, "use_double_wide_mlp", false))
        return;
    uint32_t widths[MAX_LAYERS], usual = (uint32_t)hf_get_size(reader, "intermediate_size", 0);
    for (size_t i = 0; i < layers; i++)
        widths[i] = i + count < layers ? usual : 2 * usual;
    hf_put_array(reader, "feed_forward_length", META_U32, widths, layers);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("head_dim": 256, "hidden_size_per_layer_input": 256,
                           "max_position_embeddings": 131072, "tie_word_embeddings": true,
                           "rope_parameters": {"full_attention": {"rope_type": "proportional",
                           "rope_theta": 1e6, "partial_rotary_factor": 0.25}}));
    hf_require(reader, JSON("use_bidirectional_attention": "vision"));
    hf_read_sizes(reader);
    read_attention(reader);
    read_shared_kv(reader);
    hf_read_rope(reader);
    hf_read_window_rope(reader, reader->hf->head_size);
    size_t layer_input = is_unified(reader) ? 0 : hf_get_count(reader, "hidden_size_per_layer_input");
    hf_put_size(reader, "embedding_length_per_layer_input", layer_input);
    bool unmasks = hf_find(reader, "use_bidirectional_attention") != NULL;
    if (hf_find(reader, "vision_config") && unmasks != !layer_input)
        hf_put_flag(reader, BIDIRECTIONAL_IMAGES, unmasks);
    hf_copy_number(reader, "final_logit_softcapping", "final_logit_softcapping");
    if (hf_get_count(reader, "num_local_experts") && hf_get_flag(reader, "enable_moe_block", false))
        hf_read_experts(reader, true);
}

const struct family gemma4_family = {
    .name = "gemma4",
    .tables = {tensors, head_norm_tensors, decoder_tensors},
    .tensor_aliases = aliases,
    .norm_epsilon = 1e-6f,
    .rope_base = 1e6f,
    .activation = ACTIVATION_GELU_TANH,
    .has_experts = true,
    .routing.normalize = true,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"),
    .hf_read_config = read_hf_config,
};
