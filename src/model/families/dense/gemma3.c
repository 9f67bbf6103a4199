/* Gemma 3's text model: five window layers to each full one, and norms around each sublayer.
 * EmbeddingGemma is the same with two-way attention, and two matrices after its pooling. */
#include "model/families/common.h"

#include "base/memory.h"

#include <math.h>

static const struct tensor_spec tensors[] = {
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, HF_ADD_ONE},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, HF_ADD_ONE},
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

static void configure_gemma(struct key_reader *reader, struct model_config *config) {
    config->embedding_scale = sqrtf((float)config->width);
    config->sliding_window = key_size(reader, "attention.sliding_window", 0, 0, INT32_MAX);
    rope_configure_window(reader, config, config->head_size);
}

static void configure(struct key_reader *reader, struct model_config *config) {
    configure_gemma(reader, config);
    if (is_from_ollama(reader))
        correct_ollama(reader, config);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_mixed_attention(reader, config, layer, WINDOW_PERIOD);
    /* llama.cpp's files do not record that this one size scales its scores differently. */
    if (layer->attention.scale == 0 && config->layer_count == LAYERS_OF_27B)
        layer->attention.scale = 1 / sqrtf((float)config->width / (float)config->heads);
    layer->attention.unmasks_images = !config->is_encoder;
    use_dense_ffn(reader, layer);
}

extern const struct family gemma_embedding_family;

static void read_hf_config(struct hf_reader *reader) {
    if (hf_get_flag(reader, "use_bidirectional_attention", false)) {
        hf_set_family(reader, &gemma_embedding_family);
        hf_put_flag(reader, "attention.causal", false);
    }
    /* The multimodal models' files leave out every setting that has its default. */
    hf_assume(reader, JSON("hidden_size": 2304, "intermediate_size": 9216, "head_dim": 256,
                           "num_hidden_layers": 26, "num_attention_heads": 8,
                           "num_key_value_heads": 4, "max_position_embeddings": 131072,
                           "rope_theta": 1e6, "sliding_window": 4096, "tie_word_embeddings": true));
    hf_read_sizes(reader);
    hf_read_mixed_windows(reader, hf_get_size(reader, "sliding_window_pattern", WINDOW_PERIOD));
    hf_read_rope(reader);
    hf_read_window_rope(reader, reader->hf->head_size);
    hf_put_number(reader, "attention.scale",
                  1 / sqrt(hf_get_number(reader, "query_pre_attn_scalar", 256)));
    hf_copy_number(reader, "final_logit_softcapping", "final_logit_softcapping");
}

const struct family gemma3_family = {
    .name = "gemma3",
    .tables = {tensors, gemma_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e6f,
    .activation = ACTIVATION_GELU_TANH,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("gemma3", "gemma3_text"),
    .hf_read_config = read_hf_config,
};

static const struct tensor_spec embedding_tensors[] = {
    {WITHOUT(ROLE_OUTPUT)},
    {ROLE_DENSE_UP, "dense_2.weight", "../2_Dense.linear.weight", DIM_WIDTH, DIM_DENSE, 0},
    {ROLE_DENSE_DOWN, "dense_3.weight", "../3_Dense.linear.weight", DIM_DENSE, DIM_WIDTH, 0},
    {0},
};

static void configure_embedding(struct key_reader *reader, struct model_config *config) {
    configure_gemma(reader, config);
    config->dense_width = key_size(reader, "dense_2_feat_out", 0, 0, MAX_WIDTH);
}

const struct family gemma_embedding_family = {
    .name = "gemma-embedding",
    .tables = {embedding_tensors, tensors, gemma_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e6f,
    .activation = ACTIVATION_GELU_TANH,
    .is_encoder = true,
    .configure = configure_embedding,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES(NULL),
};
