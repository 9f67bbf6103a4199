/* MiniCPM: a Llama with multipliers on its embedding, its residual branches and its logits.
 * MiniCPM3 has MLA. */
#include "model/families/latent/latent.h"

#include <math.h>

/* What llama.cpp's files mean when they lack the keys. */
#define EMBEDDING_SCALE 12
#define DEPTH_SCALE 1.4f
#define BASE_WIDTH 256

/* llama.cpp wants this model's up-projection whole. */
static const struct tensor_spec latent_up_tensors[] = {
    {ROLE_LATENT_UP, "attn_kv_b.weight", "self_attn.kv_b_proj.weight", DIM_LATENT, DIM_LATENT_UP, 0},
    {0},
};

static void configure(struct key_reader *reader, struct model_config *config) {
    config->embedding_scale = key_positive(reader, "embedding_scale", EMBEDDING_SCALE);
    config->logit_scale =
        1 / key_positive(reader, "logit_scale", (float)config->width / BASE_WIDTH);
}

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    if (family_tensor(config->family, ROLE_LATENT))
        use_latent_attention(reader, config, layer);
    else
        use_attention(reader, config, layer);
    use_ffn(reader, config, layer);
    layer->residual_scale =
        key_positive(reader, "residual_scale", DEPTH_SCALE / sqrtf((float)config->layer_count));
}

/* A null stands for no multiplier. */
static void read_multipliers(struct hf_reader *reader) {
    double root = sqrt((double)reader->hf->layers), width = (double)reader->hf->width;
    hf_put_number(reader, "embedding_scale", hf_get_number(reader, "scale_emb", 1));
    hf_put_number(reader, "residual_scale", hf_get_number(reader, "scale_depth", root) / root);
    hf_put_number(reader, "logit_scale", width / hf_get_number(reader, "dim_model_base", width));
}

static void read_minicpm(struct hf_reader *reader) {
    hf_assume(reader, JSON("tie_word_embeddings": true));
    if (hf_find(reader, "sparse_config"))
        hf_refuse(reader,
                  "sparse_config asks for InfLLM's sparse attention, which is not supported");
    hf_read_decoder(reader);
    read_multipliers(reader);
}

static void read_minicpm3(struct hf_reader *reader) {
    hf_assume(reader, JSON("q_lora_rank": 768, "kv_lora_rank": 256, "qk_nope_head_dim": 64,
                           "qk_rope_head_dim": 32, "scale_emb": 12, "scale_depth": 1.4,
                           "dim_model_base": 256, "rms_norm_eps": 1e-5, "tie_word_embeddings": true,
                           "max_position_embeddings": 32768));
    struct hf_config *hf = reader->hf;
    hf_read_latent_attention(reader);
    read_multipliers(reader);
    /* llama.cpp caches whole heads for this model, and wants their sizes under the usual keys. */
    hf_put_size(reader, "attention.head_count_kv", hf->heads);
    hf_put_size(reader, "attention.key_length",
                hf_get_size(reader, "qk_nope_head_dim", 0) + hf->rope_size);
    hf_copy_size(reader, "v_head_dim", "attention.value_length", hf->width / hf->heads);
}

const struct family minicpm_family = {
    .name = "minicpm",
    .tables = {llama_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .rope_adjacent_pairs = true,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("minicpm"),
    .hf_read_config = read_minicpm,
};

const struct family minicpm3_family = {
    .name = "minicpm3",
    .tables = {latent_up_tensors, latent_tensors, decoder_tensors},
    .norm_epsilon = 1e-5f,
    .rope_base = 1e4f,
    .configure = configure,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("minicpm3"),
    .hf_read_config = read_minicpm3,
};
