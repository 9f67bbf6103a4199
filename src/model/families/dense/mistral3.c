/* Ministral 3, Devstral 2 and Mistral Small 3: a Llama whose attention grows sharper past its
 * original context. */
#include "model/families/common.h"

#include "base/portable_math.h"

/* llama.cpp's files have mscale_all_dim itself under this key, and take mscale for 1. Ollama's have
 * a key for each. */
#define MSCALE_KEY "rope.scaling.yarn_log_multiplier"

static void configure(struct key_reader *reader, struct model_config *config) {
    struct rope_config *rope = &config->ropes[MAIN_ROPE];
    double all = key_positive(reader, MSCALE_KEY,
                              key_positive(reader, "rope.scaling.mscale_all_dim", 0));
    double own = key_positive(reader, "rope.scaling.mscale", 1);
    double growth = 0.1 * portable_log(rope->factor);
    if (all > 0 && rope->yarn_magnitude == 0 && growth > 0)
        rope->yarn_magnitude = (float)((1 + own * growth) / (1 + all * growth));
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    use_temperature(reader, layer, config->ropes[MAIN_ROPE].original_context);
    use_ffn(reader, config, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("head_dim": 128, "rms_norm_eps": 1e-5, "max_position_embeddings": 262144,
                           "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
                           "original_max_position_embeddings": 16384, "mscale": 1,
                           "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}));
    reader->own_rope_keys = NAMES("llama_4_scaling_beta", "max_position_embeddings");
    hf_read_decoder(reader);
    hf_put_number(reader, MSCALE_KEY,
                  json_object_get_double(hf_find_in_rope(reader, "mscale_all_dim")));
    hf_put_number(reader, "attention.temperature_scale",
                  json_object_get_double(hf_find_in_rope(reader, "llama_4_scaling_beta")));
    json_object *original = hf_find_in_rope(reader, "original_max_position_embeddings");
    hf_put_size(reader, "rope.scaling.original_context_length",
                hf_size(reader, "original_max_position_embeddings", original, reader->hf->context));
    reader->own_rope_keys = NULL;
}

const struct family mistral3_family = {
    .name = "mistral3",
    .tables = {llama_tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e6f,
    .rope_adjacent_pairs = true,
    .has_sliding_window = true,
    .has_experts = true,
    .routing.normalize = true,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("ministral3"),
    .hf_read_config = read_hf_config,
};
