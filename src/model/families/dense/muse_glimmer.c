/* Muse Glimmer: window layers with RoPE and full ones without, a gate on attention's results, and
 * norms around each sublayer. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_OUTPUT_NORM, "output_norm.weight", "norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_ATTENTION_GATE, "attn_gate.weight", "self_attn.gate_proj.weight", DIM_WIDTH, DIM_ATTENDED, 0},
    {0},
};

#define WINDOW_PERIOD 4
#define RESULT_EPSILON 1e-8f

static void configure(struct key_reader *reader, struct model_config *config) {
    config->sliding_window =
        key_size(reader, "attention.sliding_window", KEY_REQUIRED, 1, INT32_MAX);
    config->logit_scale = key_positive(reader, "logit_scale", 1);
    config->result_epsilon = key_positive(reader, "attention.post_norm_epsilon", RESULT_EPSILON);
    config->normalizes_embedding = true;
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_mixed_attention(reader, config, layer, WINDOW_PERIOD);
    if (!layer->state.window)
        layer->attention.rope = NO_ROPE;
    use_dense_ffn(reader, layer);
}

/* The full layers are counted from the last. */
static void read_windows(struct hf_reader *reader) {
    size_t layers = reader->hf->layers;
    bool slides[MAX_LAYERS];
    hf_read_layer_types(reader, "sliding_attention", WINDOW_PERIOD, slides);
    json_object *thetas = hf_find(reader, "layer_rope_theta");
    for (size_t i = 0; i < layers; i++) {
        bool turns = json_object_is_type(thetas, json_type_array)
                         ? json_object_get_double(json_object_array_get_idx(thetas, i)) != 0
                         : (layers - 1 - i) % WINDOW_PERIOD;
        if (!hf_find(reader, "layer_types"))
            slides[i] = (layers - 1 - i) % WINDOW_PERIOD;
        if (turns != slides[i])
            hf_refuse(reader, "layer_rope_theta should give RoPE to the sliding layers alone");
    }
    hf_put_array(reader, "attention.sliding_window_pattern", META_BOOL, slides, layers);
    hf_copy_size(reader, "sliding_window", "attention.sliding_window", 2048);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("head_dim": 128, "num_key_value_heads": 2, "rms_norm_eps": 1e-5,
                           "max_position_embeddings": 131072, "final_logit_softcapping": 20));
    hf_read_sizes(reader);
    hf_read_rope(reader);
    read_windows(reader);
    hf_copy_number(reader, "final_logit_softcapping", "final_logit_softcapping");
    hf_put_number(reader, "logit_scale",
                  hf_get_number(reader, "output_multiplier", 0.19611613513818404));
    hf_copy_number(reader, "post_norm_eps", "attention.post_norm_epsilon");
    /* The heads' norms have no weights, and GGUF gives them some to hold the queries' factor. */
    hf_make_constant(reader, ROLE_QUERY_NORM, reader->hf->head_size,
                     (float)hf_get_number(reader, "qk_scale_factor", 3.87));
    hf_make_constant(reader, ROLE_KEY_NORM, reader->hf->head_size, 1);
}

const struct family muse_glimmer_family = {
    .name = "muse-glimmer",
    .tables = {tensors, gemma_norm_tensors, head_norm_tensors, llama_tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .rope_adjacent_pairs = true,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("muse_glimmer", "muse_glimmer_text"),
    .hf_read_config = read_hf_config,
};
