/* Nemotron-H and Nemotron 3: each layer is one of Mamba-2, attention with no RoPE, or an FFN with a
 * squared ReLU. The larger ones have experts, which may work on a narrower projection. */
#include "model/families/hybrid/mamba2.h"

#include "base/memory.h"

static const struct tensor_spec tensors[] = {
    {ROLE_EMBEDDING, "token_embd.weight", "embeddings.weight|embedding.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_OUTPUT_NORM, "output_norm.weight", "norm_f.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_QUERY, "attn_q.weight", "mixer.q_proj.weight", DIM_WIDTH, DIM_QUERIES, 0},
    {ROLE_KEY, "attn_k.weight", "mixer.k_proj.weight", DIM_WIDTH, DIM_KEYS, 0},
    {ROLE_VALUE, "attn_v.weight", "mixer.v_proj.weight", DIM_WIDTH, DIM_VALUES, 0},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "mixer.o_proj.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_FFN_NORM, "attn_norm.weight", "norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {WITHOUT(ROLE_GATE)},
    {ROLE_UP, "ffn_up.weight", "mixer.up_proj.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "mixer.down_proj.weight", DIM_FFN, DIM_WIDTH, 0},
    {ROLE_SHARED_UP, "ffn_up_shexp.weight", "mixer.shared_experts.up_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_DOWN, "ffn_down_shexp.weight", "mixer.shared_experts.down_proj.weight", DIM_SHARED_FFN, DIM_WIDTH, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "mixer.gate.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", "mixer.gate.e_score_correction_bias", DIM_EXPERTS, DIM_ONE, 0},
    {ROLE_TO_EXPERT_LATENT, "ffn_latent_down.weight", "mixer.fc1_latent_proj.weight", DIM_WIDTH, DIM_EXPERT_LATENT, 0},
    {ROLE_FROM_EXPERT_LATENT, "ffn_latent_up.weight", "mixer.fc2_latent_proj.weight", DIM_EXPERT_LATENT, DIM_WIDTH, 0},
    {WITHOUT(ROLE_EXPERT_GATE_UP)},
    {WITHOUT(ROLE_EXPERT_GATE)},
    {ROLE_EXPERT_UP, "ffn_up_exps.weight", "mixer.experts.#.up_proj.weight|mixer.experts.up_proj", DIM_EXPERT_INPUT, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "mixer.experts.#.down_proj.weight|mixer.experts.down_proj", DIM_EXPERT_FFN, DIM_EXPERT_INPUT, TENSOR_PER_EXPERT},
    {0},
};

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    if (key_layer_size(reader, "feed_forward_length", layer->index, KEY_REQUIRED, 0, MAX_WIDTH)) {
        use_ffn(reader, config, layer);
        if (layer->moe.routing.experts)
            layer->moe.latent_width = key_size(reader, "moe_latent_size", 0, 0, MAX_WIDTH);
    } else if (has_kv_heads(reader, layer)) {
        use_attention(reader, config, layer);
    } else {
        use_mamba2(reader, layer);
    }
}

extern const struct family nemotron_h_moe_family;

enum layer_kind { MAMBA,
                  ATTENTION,
                  DENSE,
                  EXPERTS,
                  KINDS };

/* The list gives the number of layers. Returns whether any has experts. */
static bool read_kinds(struct hf_reader *reader, uint32_t kinds[MAX_LAYERS]) {
    const char *key = hf_find(reader, "layers_block_type") ? "layers_block_type"
                      : hf_find(reader, "layer_types")     ? "layer_types"
                                                           : "hybrid_override_pattern";
    json_object *list = hf_find(reader, key);
    size_t count = json_object_is_type(list, json_type_array)
                       ? json_object_array_length(list)
                       : (size_t)json_object_get_string_len(list);
    if (!count || count > MAX_LAYERS)
        hf_refuse(reader, "%s should list from 1 to %d layers", key, MAX_LAYERS);
    reader->hf->layers = reader->failed ? 1 : count;
    hf_read_layer_list(reader, key,
                       NAMES("M", "*", "-", "E", "mamba", "attention", "mlp", "moe",
                             "linear_attention", "full_attention"),
                       kinds);
    bool has_kind[KINDS] = {0};
    for (size_t i = 0; i < reader->hf->layers; i++)
        has_kind[kinds[i] %= KINDS] = true;
    if (has_kind[DENSE] && has_kind[EXPERTS])
        hf_refuse(reader, "%s has both dense and expert layers, which is not supported", key);
    return has_kind[EXPERTS];
}

static void read_hf_config(struct hf_reader *reader) {
    uint32_t kinds[MAX_LAYERS], widths[MAX_LAYERS];
    hf_assume(reader, JSON("max_position_embeddings": 4096, "num_key_value_heads": 8));
    hf_require(reader, JSON("mlp_hidden_act": "relu2", "mamba_hidden_act": "silu"));
    bool has_experts = read_kinds(reader, kinds);
    if (has_experts)
        hf_set_family(reader, &nemotron_h_moe_family);
    reader->hf->head_size =
        hf_get_size(reader, "head_dim", hf_get_size(reader, "attention_head_dim", 128));
    hf_read_sizes(reader);
    double epsilon = hf_get_number(reader, "layer_norm_epsilon", 1e-5);
    hf_put_number(reader, "attention.layer_norm_rms_epsilon", epsilon);
    hf_put_number(reader, "attention.layer_norm_epsilon", epsilon);
    size_t width =
        hf_get_size(reader, has_experts ? "moe_intermediate_size" : "intermediate_size", 0);
    for (size_t i = 0; i < reader->hf->layers; i++) {
        widths[i] = kinds[i] >= DENSE ? (uint32_t)width : 0;
        kinds[i] = kinds[i] == ATTENTION;
    }
    hf_put_array(reader, "feed_forward_length", META_U32, widths, reader->hf->layers);
    hf_put_kv_heads(reader, kinds);
    hf_put_mamba2(reader,
                  (struct ssm_shape){.heads = hf_get_size(reader, "mamba_num_heads", 128),
                                     .head_size = hf_get_size(reader, "mamba_head_dim", 64),
                                     .groups = hf_get_size(reader, "n_groups", 8),
                                     .state_size = hf_get_size(reader, "ssm_state_size", 128),
                                     .conv_size = hf_get_size(reader, "conv_kernel", 4)});
    /* transformers writes the experts' settings for dense models too. */
    hf_find(reader, "n_shared_experts");
    hf_find(reader, "n_routed_experts");
    if (!has_experts)
        return;
    hf_read_routed_experts(reader);
    hf_put_size(reader, "expert_shared_count", 1);
    hf_copy_size(reader, "moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length",
                 0);
    hf_put_size(reader, "moe_latent_size", hf_get_count(reader, "moe_latent_size"));
}

#define NEMOTRON_H_FAMILY                                                                         \
    .tables = {mamba2_tensors, tensors, decoder_tensors}, .norm_epsilon = 1e-5f,                  \
    .activation = ACTIVATION_RELU_SQUARED, .has_experts = true, .routing.gating = GATING_SIGMOID, \
    .configure_layer = configure_layer, .hf_read_config = read_hf_config

const struct family nemotron_h_family = {
    .name = "nemotron_h",
    NEMOTRON_H_FAMILY,
    .hf_model_types = NAMES("nemotron_h"),
};

const struct family nemotron_h_moe_family = {
    .name = "nemotron_h_moe",
    NEMOTRON_H_FAMILY,
    .hf_model_types = NAMES(NULL),
};
