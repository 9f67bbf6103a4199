/* Gemma 3's text model: five window layers to each full one, and norms around each sublayer. */
#include "model/families/common.h"

#include "base/memory.h"

#include <math.h>

static const struct tensor_spec tensors[] = {
    {ROLE_OUTPUT_NORM, "output_norm.weight", "norm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "input_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, HF_ADD_ONE},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, HF_ADD_ONE},
    {ROLE_ATTENTION_RESULT_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_FFN_NORM, "ffn_norm.weight", "pre_feedforward_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_FFN_RESULT_NORM, "post_ffw_norm.weight", "post_feedforward_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {0},
};

enum { WINDOW_PERIOD = 6,
       LONG_CONTEXT = 131072 };
enum { LAYERS_OF_1B = 26,
       LAYERS_OF_4B = 34,
       LAYERS_OF_12B = 48,
       LAYERS_OF_27B = 62 };

/* No other converter writes these keys or a vision tower, or leaves out the epsilon. */
static bool is_from_ollama(struct key_reader *reader) {
    for (size_t i = 0; i < reader->tensor_count; i++)
        if (starts_with(reader->tensors[i].name, "v.") ||
            starts_with(reader->tensors[i].name, "mm."))
            return true;
    return key_find(reader, "rope.global.freq_base") || key_find(reader, "rope.local.freq_base") ||
           key_find(reader, "mm.tokens_per_image") ||
           meta_find(reader->meta, "tokenizer.ggml.add_padding_token") ||
           meta_find(reader->meta, "tokenizer.ggml.add_unknown_token") ||
           !key_find(reader, "attention.layer_norm_rms_epsilon");
}

/* Ollama's files lack the RoPE scaling of the larger sizes, and give the 1B Gemma 2's soft cap. */
static void correct_ollama(struct key_reader *reader, struct model_config *config) {
    size_t layers = config->layer_count;
    bool is_scaled = layers == LAYERS_OF_4B || layers == LAYERS_OF_12B || layers == LAYERS_OF_27B ||
                     config->positions >= LONG_CONTEXT;
    if (is_scaled && !key_find(reader, "rope.scaling.factor")) {
        config->ropes[MAIN_ROPE].factor = 8;
        if (!key_find(reader, "rope.scaling.type"))
            config->ropes[MAIN_ROPE].scaling = ROPE_LINEAR;
    }
    if (layers == LAYERS_OF_1B && config->logit_cap == 30)
        config->logit_cap = 0;
}

static void configure(struct key_reader *reader, struct model_config *config) {
    config->embedding_scale = sqrtf((float)config->width);
    config->sliding_window = key_size(reader, "attention.sliding_window", 0, 0, INT32_MAX);
    rope_configure_window(reader, config, config->head_size);
    if (is_from_ollama(reader))
        correct_ollama(reader, config);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_mixed_attention(reader, config, layer, WINDOW_PERIOD);
    /* llama.cpp's files do not record that this one size scales its scores differently. */
    if (layer->attention.scale == 0 && config->layer_count == LAYERS_OF_27B)
        layer->attention.scale = 1 / sqrtf((float)config->width / (float)config->heads);
    use_dense_ffn(reader, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    /* The multimodal models' files leave out every setting that has its default. */
    hf_assume(reader, JSON("hidden_size": 2304, "intermediate_size": 9216, "head_dim": 256,
                           "num_hidden_layers": 26, "num_attention_heads": 8,
                           "num_key_value_heads": 4, "max_position_embeddings": 131072,
                           "rope_theta": 1e6, "sliding_window": 4096, "tie_word_embeddings": true));
    hf_read_sizes(reader);
    hf_read_mixed_windows(reader, hf_get_size(reader, "sliding_window_pattern", WINDOW_PERIOD));
    hf_read_rope(reader);
    hf_read_window_rope(reader);
    hf_put_number(reader, "attention.scale",
                  1 / sqrt(hf_get_number(reader, "query_pre_attn_scalar", 256)));
    hf_copy_number(reader, "final_logit_softcapping", "final_logit_softcapping");
}

const struct family gemma3_family = {
    .name = "gemma3",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e6f,
    .activation = ACTIVATION_GELU_TANH,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("gemma3", "gemma3_text"),
    .hf_read_config = read_hf_config,
};
