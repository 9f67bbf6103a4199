/* BERT, RoBERTa and XLM-R, and the embedders and rerankers made from them. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    {ROLE_POSITION_EMBEDDING, "position_embd.weight", "embeddings.position_embeddings.weight", DIM_WIDTH, DIM_POSITIONS, 0},
    {ROLE_UP, "ffn_up.weight", "intermediate.dense.weight", DIM_WIDTH, DIM_FFN, 0},
    {0},
};

static void read_hf_config(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    hf_assume(reader, JSON("max_position_embeddings": 512, "pad_token_id": 1));
    hf_require(reader, JSON("position_embedding_type": "absolute"));
    hf_read_encoder(reader);
    if (hf_is(reader, "model_type", "bert"))
        return;
    /* RoBERTa numbers positions from one past the id of its padding. */
    hf->first_position = hf_get_count(reader, "pad_token_id") + 1;
    if (hf->first_position >= hf->context)
        hf_refuse(reader, "pad_token_id leaves none of max_position_embeddings");
    hf->context -= hf->first_position;
    hf_put_size(reader, "context_length", hf->context);
}

const struct family bert_family = {
    .name = "bert",
    .tables = {tensors, encoder_tensors},
    .norm_epsilon = 1e-12f,
    .norm = NORM_LAYER,
    .activation = ACTIVATION_GELU,
    .is_encoder = true,
    .hf_model_types = NAMES("bert", "roberta", "xlm-roberta", "camembert"),
    .hf_layer_prefix = "encoder.layer.",
    .hf_ignored = ENCODER_IGNORED,
    .hf_read_config = read_hf_config,
};
