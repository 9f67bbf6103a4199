/* Gemma 2: window layers and full ones in turn, and caps on attention's scores and on the logits.
 */
#include "model/families/common.h"

#include <math.h>

enum { WINDOW_PERIOD = 2,
       LAYERS_OF_27B = 46 };

static void configure(struct key_reader *reader, struct model_config *config) {
    config->embedding_scale = sqrtf((float)config->width);
    config->sliding_window = key_size(reader, "attention.sliding_window", 4096, 0, INT32_MAX);
    if (!key_find(reader, "final_logit_softcapping"))
        config->logit_cap = 30;
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    static const char cap_key[] = "attn_logit_softcapping";
    use_mixed_attention(reader, config, layer, WINDOW_PERIOD);
    layer->attention.score_cap = key_find(reader, cap_key) ? key_positive(reader, cap_key, 0) : 50;
    /* llama.cpp's files do not record that this one size scales its scores differently. */
    if (layer->attention.scale == 0 && config->layer_count == LAYERS_OF_27B)
        layer->attention.scale = 1 / sqrtf((float)config->width / (float)config->heads);
    use_dense_ffn(reader, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("head_dim": 256, "max_position_embeddings": 8192, "sliding_window": 4096,
                           "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
                           "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true));
    hf_read_sizes(reader);
    hf_read_mixed_windows(reader, WINDOW_PERIOD);
    hf_read_rope(reader);
    hf_put_number(reader, "attention.scale",
                  1 / sqrt(hf_get_number(reader, "query_pre_attn_scalar", 256)));
    hf_put_number(reader, "attn_logit_softcapping",
                  hf_get_number(reader, "attn_logit_softcapping", 0));
    hf_put_number(reader, "final_logit_softcapping",
                  hf_get_number(reader, "final_logit_softcapping", 0));
}

const struct family gemma2_family = {
    .name = "gemma2",
    .tables = {gemma_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .activation = ACTIVATION_GELU_TANH,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("gemma2"),
    .hf_read_config = read_hf_config,
};
