/* BERT, RoBERTa and XLM-R, and the embedders and rerankers made from them. */
#include "model/hf/config.h"

static const struct tensor_spec tensors[] = {
    /* clang-format off */
    {ROLE_POSITION_EMBEDDING, "position_embd.weight", "embeddings.position_embeddings.weight", DIM_WIDTH, DIM_POSITIONS, 0},
    {ROLE_UP, "ffn_up.weight", "intermediate.dense.weight", DIM_WIDTH, DIM_FFN, 0},
    {0},
    /* clang-format on */
};

static void adjust(struct key_reader *reader, struct model_config *settings) {
    (void)reader;
    settings->is_encoder = settings->layer_norm = true;
    settings->ffn_activation = ACTIVATION_GELU;
}

static void read_config(struct config_reader *reader) {
    struct hf_config *config = reader->config;
    /* clang-format off */
    config_assume(reader, JSON("max_position_embeddings": 512, "pad_token_id": 1));
    config_require(reader, JSON("position_embedding_type": "absolute"));
    /* clang-format on */
    config_read_encoder(reader, GELU_NAMES);
    if (config_is(reader, "model_type", "bert"))
        return;
    /* RoBERTa numbers positions from one past the id of its padding. */
    config->first_position = config_get_count(reader, "pad_token_id") + 1;
    if (config->first_position >= config->context)
        config_refuse(reader, "pad_token_id leaves none of max_position_embeddings");
    config->context -= config->first_position;
    config_put_size(reader, "context_length", config->context);
}

const struct family bert_family = {
    .name = "bert",
    .tables = {tensors, encoder_tensors},
    .norm_epsilon = 1e-12f,
    .adjust = adjust,
    .hf_model_types = NAMES("bert", "roberta", "xlm-roberta", "camembert"),
    .hf_layer_prefix = "encoder.layer.",
    .hf_ignored = ENCODER_IGNORED,
    .hf_read_config = read_config,
};
