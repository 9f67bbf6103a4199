/* The text models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL, which place an image's tokens by M-RoPE. */
#include "model/families/common.h"

/* The publisher's experts have their inputs as rows, and transformers saves them the usual way. */
static const struct tensor_spec expert_tensors[] = {
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj", DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL | HF_SPLIT | HF_EITHER_WAY},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "mlp.experts.down_proj|mlp.experts.#.down_proj.weight", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT | HF_EITHER_WAY},
    {0},
};

static void configure_qwen2vl(struct key_reader *reader, struct model_config *config) {
    rope_configure_sections(reader, config, (const size_t[]){16, 24, 24}, false);
}

static void configure_qwen3vl(struct key_reader *reader, struct model_config *config) {
    rope_configure_sections(reader, config, (const size_t[]){24, 20, 20}, true);
}

static void read_qwen2vl(struct hf_reader *reader) {
    hf_assume(reader, JSON("rope_theta": 1e6, "rms_norm_eps": 1e-5,
                           "max_position_embeddings": 32768));
    hf_read_decoder(reader);
    hf_read_rope_sections(reader, (const int32_t[]){16, 24, 24, 0});
}

static void read_qwen3vl(struct hf_reader *reader) {
    hf_assume(reader, JSON("rope_theta": 5e5, "head_dim": 128, "max_position_embeddings": 128000));
    hf_read_decoder(reader);
    hf_read_rope_sections(reader, (const int32_t[]){24, 20, 20, 0});
    /* An image adds to this many of the first layers. */
    json_object *stacked =
        json_member(hf_find(reader, "vision_config"), "deepstack_visual_indexes", json_type_array);
    hf_put_size(reader, "n_deepstack_layers", stacked ? json_object_array_length(stacked) : 0);
    if (reader->hf->family->has_experts)
        hf_read_experts(reader, true);
}

const struct family qwen2vl_family = {
    .name = "qwen2vl",
    .alias = "qwen25vl",
    .tables = {decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e6f,
    .configure = configure_qwen2vl,
    .hf_model_types = NAMES("qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"),
    .hf_read_config = read_qwen2vl,
};

const struct family qwen3vl_family = {
    .name = "qwen3vl",
    .tables = {reranker_tensors, head_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 5e5f,
    .configure = configure_qwen3vl,
    .hf_model_types = NAMES("qwen3_vl", "qwen3_vl_text"),
    .hf_read_config = read_qwen3vl,
};

const struct family qwen3vlmoe_family = {
    .name = "qwen3vlmoe",
    .tables = {expert_tensors, head_norm_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 5e5f,
    .has_experts = true,
    .routing.normalize = true,
    .configure = configure_qwen3vl,
    .hf_model_types = NAMES("qwen3_vl_moe", "qwen3_vl_moe_text"),
    .hf_read_config = read_qwen3vl,
};
