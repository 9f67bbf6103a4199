/* Qwen3-Next: Qwen3.5's design, with the delta nets' tensors fused key head by key head. */
#include "model/families/hybrid/qwen35.h"

static const struct tensor_spec tensors[] = {
    {ROLE_DELTA_QKV_GATE, "ssm_in.weight", "linear_attn.in_proj_qkvz.weight", DIM_WIDTH, DIM_DELTA_QKV_GATE, TENSOR_OPTIONAL | TENSOR_BY_KEY_HEAD | HF_SPLIT},
    {ROLE_DELTA_BETA_ALPHA, "ssm_ba.weight", "linear_attn.in_proj_ba.weight", DIM_WIDTH, DIM_DELTA_BETA_ALPHA, TENSOR_BY_KEY_HEAD},
    {0},
};

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    qwen35_configure_layer(reader, config, layer);
    layer->delta.is_grouped = layer->state.recurrent_floats;
}

static void read_hf_config(struct hf_reader *reader) {
    qwen35_read_hf_config(reader);
    hf_read_experts(reader, true);
}

const struct family qwen3next_family = {
    .name = "qwen3next",
    .tables = {tensors, qwen35_tensors, shared_expert_tensors, decoder_tensors, mtp_tensors},
    .tensor_aliases =
        (const struct tensor_alias[]){{.role = ROLE_DELTA_STEP_BIAS, .name = "ssm_dt"}, {0}},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .has_experts = true,
    .routing.normalize = true,
    .configure = qwen35_configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("qwen3_next"),
    .hf_read_config = read_hf_config,
};
