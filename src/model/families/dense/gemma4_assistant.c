/* Gemma 4's assistant: an MTP head in a checkpoint of its own. It has Gemma 4's layers at a smaller
 * width, and makes no keys or values, since it attends to those of the model that it drafts for. */
#include "model/families/common.h"

#include <math.h>

static const struct tensor_spec tensors[] = {
    {ROLE_ASSISTANT_IN, "nextn.pre_projection.weight", "../pre_projection.weight", DIM_MTP_INPUT, DIM_WIDTH, 0},
    {ROLE_ASSISTANT_OUT, "nextn.post_projection.weight", "../post_projection.weight", DIM_WIDTH, DIM_MTP_HIDDEN, 0},
    {ROLE_ATTENTION_RESULT_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_FFN_NORM, "ffn_norm.weight", "pre_feedforward_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_FFN_RESULT_NORM, "post_ffw_norm.weight", "post_feedforward_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_LAYER_SCALE, "layer_output_scale.weight", "layer_scalar", DIM_ONE, DIM_ONE, TENSOR_OPTIONAL},
    {0},
};

static void configure(struct key_reader *reader, struct model_config *config) {
    gemma4_family.configure(reader, config);
    key_require(reader, "embedding_length_per_layer_input", 0);
    key_require(reader, "nextn_predict_layers", (double)config->layer_count);
    key_find(reader, "expert_count"); /* llama.cpp's converter copies it, even if it is unused */
    config->mtp.hidden_width = key_size(reader, "embedding_length_out", KEY_REQUIRED, 1, MAX_WIDTH);
    config->embedding_scale = sqrtf((float)config->mtp.hidden_width); /* of the target's table */
    config->logit_cap = 0;                                            /* transformers applies none, whatever the settings say */
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    gemma4_family.configure_layer(reader, config, layer);
    layer->state.shares_kv = true;
    layer->attention.unmasks_images = false;
}

static void read_hf_config(struct hf_reader *reader) {
    hf_require(reader, JSON("hidden_size_per_layer_input": 0, "enable_moe_block": false,
                            "use_double_wide_mlp": false));
    gemma4_family.hf_read_config(reader);
    reader->hf->is_multimodal = false; /* although it has a text_config */
    hf_put_size(reader, "embedding_length_per_layer_input", 0);
    hf_put_size(reader, "attention.shared_kv_layers", reader->hf->layers);
    hf_put_size(reader, "nextn_predict_layers", reader->hf->layers);
    hf_copy_size(reader, "backbone_hidden_size", "embedding_length_out", 0);
}

const struct family gemma4_assistant_family = {
    .name = "gemma4-assistant",
    .assists = &gemma4_family,
    .tables = {tensors, head_norm_tensors, decoder_tensors},
    /* The small sizes' centroids only pick the tokens to score, as the drafter's shortlist does. */
    .companions = NAMES("masked_embedding.", "masked_embd_"),
    .norm_epsilon = 1e-6f,
    .rope_base = 1e6f,
    .activation = ACTIVATION_GELU_TANH,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("gemma4_assistant", "gemma4_text", "gemma4_unified_assistant",
                            "gemma4_unified_text"),
    .hf_mark = "backbone_hidden_size",
    .hf_read_config = read_hf_config,
};
