/* Jina's second embedders and first rerankers: BERT with ALiBi and a gated feed-forward network. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_GATE_UP, "ffn_up.weight", "mlp.gated_layers.weight", DIM_WIDTH, DIM_GATE_UP, TENSOR_OPTIONAL},
    {ROLE_GATE, "ffn_gate.weight", "mlp.gated_layers_w.weight", DIM_WIDTH, DIM_FFN, TENSOR_OPTIONAL},
    {ROLE_UP, "ffn_up.weight", "mlp.gated_layers_v.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "mlp.wo.weight", DIM_FFN, DIM_WIDTH, 0},
    {ROLE_FFN_SUM_NORM, "layer_output_norm.weight", "mlp.layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {0},
};

static void read_hf_config(struct hf_reader *reader) {
    hf_require(reader, JSON("feed_forward_type": "geglu", "position_embedding_type": "alibi"));
    hf_read_encoder(reader);
}

const struct family jina_bert_v2_family = {
    .name = "jina-bert-v2",
    .tables = {tensors, encoder_tensors},
    .norm_epsilon = 1e-12f,
    .norm = NORM_LAYER,
    .activation = ACTIVATION_GELU,
    .is_encoder = true,
    .alibi = true,
    .hf_model_types = NAMES("bert"),
    .hf_layer_prefix = "encoder.layer.",
    .hf_mark = "feed_forward_type",
    .hf_ignored = ENCODER_IGNORED,
    .hf_read_config = read_hf_config,
};
