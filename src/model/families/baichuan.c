/* Baichuan and Baichuan 2: Llama with RoPE in the 7B, and with ALiBi in the 13B. */
#include "model/hf_config.h"

static const struct tensor_spec tensors[] = {
    /* clang-format off */
    {ROLE_QKV, "attn_qkv.weight", "self_attn.W_pack.weight", DIM_WIDTH, DIM_QKV, TENSOR_OPTIONAL | HF_SPLIT},
    {ROLE_QUERY, "attn_q.weight", "self_attn.q_proj.weight", DIM_WIDTH, DIM_QUERIES, HF_INTERLEAVE_HEADS},
    {ROLE_KEY, "attn_k.weight", "self_attn.k_proj.weight", DIM_WIDTH, DIM_KEYS, HF_INTERLEAVE_HEADS},
    {0},
    /* clang-format on */
};

/* Each model comes with its own code, and neither kind of file records these differences. */
enum { LAYERS_OF_13B = 40, VOCABULARY_OF_BAICHUAN_2 = 125696 };

static void adjust(struct key_reader *reader, struct model_settings *settings) {
    (void)reader;
    settings->alibi = settings->layers == LAYERS_OF_13B;
    if (settings->alibi)
        settings->rope.size = 0;
}

static void read_config(struct config_reader *reader) {
    config_read_decoder(reader);
    reader->config->unit_output_rows =
        config_get_count(reader, "vocab_size") == VOCABULARY_OF_BAICHUAN_2;
}

const struct family baichuan_family = {
    .name = "baichuan",
    .tables = {tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .rope_adjacent_pairs = true,
    .adjust = adjust,
    .hf_model_types = NAMES("baichuan"),
    .hf_layer_prefix = "layers.",
    .hf_read_config = read_config,
};
