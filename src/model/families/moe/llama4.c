/* Llama 4's text model: three layers with RoPE and chunked attention to each one with neither, and
 * in some or all layers one routed expert beside a shared one. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_GATE, "ffn_gate.weight", "feed_forward.gate_proj.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_UP, "ffn_up.weight", "feed_forward.up_proj.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "feed_forward.down_proj.weight", DIM_FFN, DIM_WIDTH, 0},
    {ROLE_SHARED_GATE, "ffn_gate_shexp.weight", "feed_forward.shared_expert.gate_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_UP, "ffn_up_shexp.weight", "feed_forward.shared_expert.up_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_DOWN, "ffn_down_shexp.weight", "feed_forward.shared_expert.down_proj.weight", DIM_SHARED_FFN, DIM_WIDTH, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "feed_forward.router.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", "feed_forward.experts.gate_up_proj", DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL | HF_SPLIT | HF_TRANSPOSE},
    {ROLE_EXPERT_GATE, "ffn_gate_exps.weight", "feed_forward.experts.#.gate_proj.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_UP, "ffn_up_exps.weight", "feed_forward.experts.#.up_proj.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "feed_forward.experts.down_proj|feed_forward.experts.#.down_proj.weight", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT | HF_EITHER_WAY},
    {0},
};

/* llama.cpp's files have no keys for these, and it tells Maverick by its experts. */
enum { PERIOD = 4,
       CHUNK = 8192,
       MAVERICK_EXPERTS = 128 };
#define TEMPERATURE_SCALE 0.1f

static void configure(struct key_reader *reader, struct model_config *config) {
    config->sliding_window = key_size(reader, "attention.sliding_window", CHUNK, 0, INT32_MAX);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    struct attention_config *attention = &layer->attention;
    use_mixed_attention(reader, config, layer, PERIOD);
    attention->chunked = layer->state.window;
    bool norms_heads =
        key_flag(reader, "attention.qk_norm",
                 key_size(reader, "expert_count", 0, 0, MAX_EXPERTS) != MAVERICK_EXPERTS);
    attention->temperature = (struct temperature_config){.offset = 1, .scale = TEMPERATURE_SCALE};
    use_temperature(reader, layer, CHUNK);
    /* A model with no chunks has RoPE in every layer. */
    if (attention->chunked || !config->sliding_window) {
        attention->normalize_heads = norms_heads;
        attention->temperature = (struct temperature_config){0};
    } else {
        attention->rope = NO_ROPE;
    }
    size_t step = key_size(reader, "interleave_moe_layer_step", 1, 0, MAX_LAYERS);
    if (!step || (layer->index + 1) % step) {
        use_dense_ffn(reader, layer);
        return;
    }
    use_ffn(reader, config, layer);
    key_require(reader, "expert_used_count", 1);
    layer->moe.shared_width = layer->moe.expert_width;
    layer->moe.weighs_inputs = layer->moe.routing.experts;
}

static void read_layers(struct hf_reader *reader) {
    size_t layers = reader->hf->layers,
           step = hf_copy_size(reader, "interleave_moe_layer_step", "interleave_moe_layer_step", 1);
    bool is_chunked[MAX_LAYERS];
    uint32_t turns[MAX_LAYERS], sparse[MAX_LAYERS];
    hf_require(reader, JSON("no_rope_layer_interval": 4));
    bool is_usual = hf_read_layer_types(reader, "chunked_attention", PERIOD, is_chunked);
    /* The publisher's files have an empty list. */
    json_object *marks = hf_find(reader, "no_rope_layers");
    bool has_marks = json_object_is_type(marks, json_type_array) &&
                     json_object_array_length(marks) &&
                     hf_read_layer_list(reader, "no_rope_layers", NULL, turns);
    for (size_t i = 0; has_marks && i < layers; i++)
        is_usual &= turns[i] == is_chunked[i];
    if (!is_usual)
        hf_refuse(reader, "layer_types and no_rope_layers should give chunks and RoPE to all but "
                          "every fourth layer");
    size_t count = hf_get_layers(reader, "moe_layers", 0, sparse);
    for (size_t i = 0; hf_find(reader, "moe_layers") && i < layers / step; i++)
        if (count != layers / step || sparse[i] + 1 != (i + 1) * step)
            hf_refuse(reader, "moe_layers should follow interleave_moe_layer_step");
    hf_copy_size(reader, "attention_chunk_size", "attention.sliding_window", 0);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("rope_theta": 5e5, "rms_norm_eps": 1e-5, "head_dim": 128,
                           "attention_chunk_size": 8192, "max_position_embeddings": 131072));
    hf_read_sizes(reader);
    hf_read_rope(reader);
    read_layers(reader);
    hf_read_experts(reader, false);
    hf_put_size(reader, "expert_gating_func", GATING_SIGMOID + 1);
    hf_copy_size(reader, "intermediate_size_mlp", "feed_forward_length", 0);
    hf_put_flag(reader, "attention.qk_norm", hf_get_flag(reader, "use_qk_norm", true));
    json_object *tuning = hf_find(reader, "attn_temperature_tuning");
    if (tuning && !json_object_get_boolean(tuning))
        hf_refuse_value(reader, "attn_temperature_tuning", tuning, "which is not supported");
    hf_copy_number(reader, "attn_scale", "attention.temperature_scale");
    hf_copy_size(reader, "floor_scale", "attention.temperature_length", CHUNK);
}

const struct family llama4_family = {
    .name = "llama4",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 5e5f,
    .rope_adjacent_pairs = true,
    .has_experts = true,
    .routing.gating = GATING_SIGMOID,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("llama4", "llama4_text"),
    .hf_read_config = read_hf_config,
};
