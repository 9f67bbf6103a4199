/* SmolLM3: a Llama in which every fourth layer has no RoPE. */
#include "model/families/common.h"

/* GGUF has no key for it. */
#define NO_ROPE_PERIOD 4

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_attention(reader, config, layer);
    if ((layer->index + 1) % NO_ROPE_PERIOD == 0)
        layer->attention.rope = NO_ROPE;
    use_dense_ffn(reader, layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_assume(reader, JSON("rope_theta": 2e6, "max_position_embeddings": 32768));
    hf_require(reader, JSON("no_rope_layer_interval": 4));
    hf_read_decoder(reader);
    json_object *marks = hf_find(reader, "no_rope_layers");
    for (size_t i = 0; marks && i < reader->hf->layers; i++)
        if (!json_object_is_type(marks, json_type_array) ||
            json_object_get_boolean(json_object_array_get_idx(marks, i)) !=
                ((i + 1) % NO_ROPE_PERIOD != 0))
            hf_refuse(reader, "no_rope_layers should leave RoPE out of every fourth layer only");
}

const struct family smollm3_family = {
    .name = "smollm3",
    .tables = {llama_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 2e6f,
    .rope_adjacent_pairs = true,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("smollm3"),
    .hf_read_config = read_hf_config,
};
