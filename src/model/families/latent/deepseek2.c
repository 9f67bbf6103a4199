/* DeepSeek V2 to V3.2, Kimi K2, GLM-4.7-Flash and GLM-5: MLA, with dense layers before expert ones.
 * V3.2 and GLM-5 add a sparse indexer. */
#include "model/families/latent/latent.h"

/* llama.cpp's files from before GLM-5.2 had a key for it share indexers in this pattern. */
enum { SHARING_CONTEXT = 1 << 20,
       FIRST_SHARED = 3,
       SHARING_PERIOD = 4 };

static void configure(struct key_reader *reader, struct model_config *config) {
    /* Where YaRN sharpens the whole score, it leaves the cosines and sines alone. */
    struct rope_config *rope = &config->ropes[MAIN_ROPE];
    if (key_positive(reader, "rope.scaling.yarn_log_multiplier", 0) > 0 &&
        rope->yarn_magnitude == 0)
        rope->yarn_magnitude = 1;
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    use_latent_attention(reader, config, layer);
    /* The first files of GLM-4.7-Flash lack the gating's key, and no softmax has such biases. */
    if (key_has_tensor(reader, config->family, ROLE_SELECTION_BIAS, layer->index))
        layer->moe.routing.gating = GATING_SIGMOID;
    use_leading_dense_ffn(reader, config, layer);
    /* No key says that V2 differs from its successors in this too. */
    struct routing *routing = &layer->moe.routing;
    routing->groups_by_best = routing->groups > 1 && routing->gating == GATING_SOFTMAX;
}

extern const struct family glm_dsa_family;

static void configure_sparse_layer(struct key_reader *reader, const struct model_config *config,
                                   struct layer_config *layer) {
    bool shares = config->family == &glm_dsa_family && config->positions >= SHARING_CONTEXT;
    bool has_own = !shares || layer->index < FIRST_SHARED ||
                   (layer->index + 1 - FIRST_SHARED) % SHARING_PERIOD == 0;
    configure_layer(reader, config, layer);
    key_size(reader, "attention.q_lora_rank", KEY_REQUIRED, 1, MAX_WIDTH);
    use_indexer(reader, config, layer, 1,
                is_mtp_layer(config, layer) ||
                    key_layer_size(reader, "attention.indexer.types", layer->index, has_own, 0, 1));
    layer->indexer.has_layer_norm = true;
}

static void configure_deepseek32(struct key_reader *reader, struct model_config *config) {
    configure(reader, config);
    rope_configure_indexer(config);
}

static void read_common(struct hf_reader *reader) {
    hf_require(reader, JSON("rope_interleave": true, "moe_layer_freq": 1));
    hf_read_latent_attention(reader);
    hf_read_shared_experts(reader);
}

static void read_deepseek2(struct hf_reader *reader) {
    if (hf_is(reader, "model_type", "deepseek_v2")) {
        hf_assume(reader, JSON("q_lora_rank": 1536, "n_shared_experts": 2,
                               "scoring_func": "softmax", "norm_topk_prob": false));
        hf_require(reader, JSON("norm_topk_prob": false));
        if (!hf_is(reader, "topk_method", "group_limited_greedy"))
            hf_require(reader, JSON("topk_method": "greedy", "n_group": 1));
        reader->hf->presence[ROLE_SELECTION_BIAS] = ABSENT;
    } else if (hf_is(reader, "model_type", "glm4_moe_lite")) {
        hf_assume(reader, JSON("q_lora_rank": 768, "n_shared_experts": 1,
                               "first_k_dense_replace": 1, "rms_norm_eps": 1e-5,
                               "routed_scaling_factor": 1.8, "max_position_embeddings": 202752));
    } else {
        hf_assume(reader, JSON("q_lora_rank": 1536, "n_shared_experts": 1,
                               "first_k_dense_replace": 3, "n_group": 8, "topk_group": 4,
                               "routed_scaling_factor": 2.5, "max_position_embeddings": 4096));
    }
    read_common(reader);
}

static void read_deepseek32(struct hf_reader *reader) {
    hf_assume(reader, JSON("q_lora_rank": 1536, "n_shared_experts": 1, "first_k_dense_replace": 3,
                           "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5,
                           "max_position_embeddings": 163840));
    hf_require(reader, JSON("indexer_rope_interleave": false));
    read_common(reader);
    hf_read_indexer(reader);
}

static void read_glm_dsa(struct hf_reader *reader) {
    hf_assume(reader, JSON("q_lora_rank": 2048, "n_shared_experts": 1, "first_k_dense_replace": 3,
                           "rms_norm_eps": 1e-5, "routed_scaling_factor": 2.5,
                           "max_position_embeddings": 202752, "index_skip_topk_offset": 2));
    hf_require(reader, JSON("indexer_rope_interleave": true));
    read_common(reader);
    hf_read_indexer(reader);
    hf_read_indexer_types(reader);
}

#define LATENT_FAMILY                                                                                    \
    .tables = {latent_tensors, shared_experts_tensors, decoder_tensors, mtp_tensors}, .rope_base = 1e4f, \
    .rope_adjacent_pairs = true, .has_experts = true

const struct family deepseek2_family = {
    .name = "deepseek2",
    LATENT_FAMILY,
    .norm_epsilon = 1e-6f,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("deepseek_v2", "deepseek_v3", "kimi_k2", "glm4_moe_lite"),
    .hf_read_config = read_deepseek2,
};

const struct family deepseek32_family = {
    .name = "deepseek32",
    LATENT_FAMILY,
    .norm_epsilon = 1e-6f,
    .configure = configure_deepseek32,
    .configure_layer = configure_sparse_layer,
    .hf_model_types = NAMES("deepseek_v32"),
    .hf_read_config = read_deepseek32,
};

const struct family glm_dsa_family = {
    .name = "glm-dsa",
    LATENT_FAMILY,
    .norm_epsilon = 1e-5f,
    .configure = configure,
    .configure_layer = configure_sparse_layer,
    .hf_model_types = NAMES("glm_moe_dsa"),
    .hf_read_config = read_glm_dsa,
};
