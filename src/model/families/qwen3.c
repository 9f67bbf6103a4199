/* Qwen3: the plain decoder, with a norm on each head's query and key. Its rerankers have a
 * classifier. */
#include "model/families/common.h"

static const struct tensor_spec tensors[] = {
    /* clang-format off */
    {ROLE_CLASSIFIER, "cls.output.weight", "../score.weight", DIM_WIDTH, DIM_LABELS, TENSOR_OPTIONAL},
    {0},
    /* clang-format on */
};

static void configure(struct key_reader *reader, struct model_config *config) {
    (void)reader;
    config->scores_are_probabilities = true;
}

static void read_hf_config(struct hf_reader *reader) {
    hf_read_qwen(reader);
    if (reader->hf->names_classifier)
        hf_read_labels(reader);
}

const struct family qwen3_family = {
    .name = "qwen3",
    .tables = {tensors, head_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .configure = configure,
    .hf_model_types = NAMES("qwen3"),
    .hf_read_config = read_hf_config,
};
