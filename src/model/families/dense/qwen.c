/* Qwen2 and Qwen3, dense and with experts. */
#include "model/families/common.h"

static void read_qwen(struct hf_reader *reader) {
    hf_assume(reader, JSON("max_position_embeddings": 32768, "sliding_window": 4096));
    hf_read_decoder(reader);
}

/* Qwen2, Qwen2.5 and MiMo-7B: the plain decoder, whose files have biases on queries, keys and
 * values. */
const struct family qwen2_family = {
    .name = "qwen2",
    .tables = {decoder_tensors},
    .hf_ignored = NAMES("mtp_layers."),
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .hf_model_types = NAMES("qwen2", "mimo"),
    .hf_read_config = read_qwen,
};

static void read_qwen2moe(struct hf_reader *reader) {
    read_qwen(reader);
    hf_read_experts(reader, false);
}

/* Qwen1.5-MoE and Qwen2-57B-A14B: routed experts beside a shared one. */
const struct family qwen2moe_family = {
    .name = "qwen2moe",
    .tables = {shared_expert_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .has_experts = true,
    .hf_model_types = NAMES("qwen2_moe"),
    .hf_read_config = read_qwen2moe,
};

static void read_qwen3(struct hf_reader *reader) {
    read_qwen(reader);
    if (reader->hf->names_classifier)
        hf_read_labels(reader);
}

/* Qwen3: the plain decoder, with a norm on each head's query and key. Its rerankers have a
 * classifier. */
const struct family qwen3_family = {
    .name = "qwen3",
    .tables = {reranker_tensors, head_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .hf_model_types = NAMES("qwen3"),
    .hf_read_config = read_qwen3,
};

static void read_qwen3moe(struct hf_reader *reader) {
    read_qwen(reader);
    /* This model's code has no max_window_layers to undo it. */
    if (hf_find(reader, "sliding_window"))
        hf_require(reader, JSON("use_sliding_window": false));
    hf_read_experts(reader, false);
}

const struct family qwen3moe_family = {
    .name = "qwen3moe",
    .tables = {head_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .has_experts = true,
    .routing.normalize = true,
    .hf_model_types = NAMES("qwen3_moe"),
    .hf_read_config = read_qwen3moe,
};
