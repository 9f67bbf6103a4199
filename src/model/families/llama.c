/* Llama 2 and 3, Mistral, SmolLM and the models distilled into them. */
#include "model/settings.h"

#define INTERLEAVED TENSOR_INTERLEAVE_HEADS

static const struct tensor_spec tensors[] = {
    /* clang-format off */
    {ROLE_QUERY, "attn_q.weight", "self_attn.q_proj.weight", DIM_WIDTH, DIM_QUERIES, INTERLEAVED},
    {ROLE_KEY, "attn_k.weight", "self_attn.k_proj.weight", DIM_WIDTH, DIM_KEYS, INTERLEAVED},
    {0},
    /* clang-format on */
};

static void adjust(struct key_reader *reader, struct model_settings *settings) {
    settings->routing.normalize = true;
    settings_read_experts(reader, settings, false);
}

const struct family llama_family = {
    .name = "llama",
    .hf_model_types = (const char *const[]){"llama", "mistral", NULL},
    .hf_layer_prefix = "model.layers.",
    .tensors = tensors,
    .shared_tensors = decoder_tensors,
    .rope_adjacent_pairs = true,
    .has_sliding_window = true,
    .adjust = adjust,
};
