/* A model's description: what each layer is, and the few settings that all layers share. */
#ifndef QUERN_MODEL_CONFIG_H
#define QUERN_MODEL_CONFIG_H

#include "backend/backend.h"
#include "model/family.h"
#include "model/sublayer.h"
#include "quern.h"

/* Far above any real model, and low enough that no product of sizes overflows. */
enum { MAX_LAYERS = 512, MAX_HEADS = 1024, MAX_WIDTH = 1 << 20, MAX_TAPS = 16, MAX_RATIO = 1024 };

enum rope_scaling { ROPE_PLAIN, ROPE_LINEAR, ROPE_YARN, ROPE_LONG };

struct rope_config {
    enum rope_scaling scaling;
    size_t size; /* how many of a head's channels turn; 0 if this RoPE is not in use */
    size_t original_context;
    float base, factor, beta_fast, beta_slow;
    float attention_factor; /* multiplies cosines and sines, on top of YaRN's own factor */
    float yarn_magnitude;   /* YaRN's own factor; 0 for the usual 1 + 0.1 ln(factor) */
    bool exact_ramp;        /* the ends of YaRN's ramp are not rounded to whole pairs */
    bool adjacent_pairs;    /* channel 2i turns with 2i + 1, and not i with i + size / 2 */
    /* M-RoPE: how many pairs turn by an image token's time, by its row and by its column. */
    size_t sections[3];
    bool interleaves_sections;
};

/* Sliding-window layers may have a RoPE of their own, and indexers may pair other channels. The
 * configs from NO_ROPE on, whose size is 0, follow from the others. */
enum rope_kind { MAIN_ROPE, WINDOW_ROPE, NO_ROPE, INDEX_ROPE, ROPES };

/* What a layer keeps for a sequence. The engine knows nothing else about a layer. */
struct layer_state {
    size_t heads, kv_heads, key_size, value_size; /* of its KV cache; 0 if it has none */
    size_t window;           /* how many positions a token sees, itself included; 0 for all */
    size_t ratio, max_dense; /* these two and the next are as in struct kv_layout */
    bool latent;
    bool shares_kv;          /* it reads the KV cache of the last earlier layer with its window */
    size_t recurrent_floats; /* a state of fixed size, which cannot go back to an earlier token */
    size_t journal_floats;   /* that a tentative token takes; 0 if that state allows none */
};

/* A query is multiplied by 1 + scale x ln(1 + floor((position + offset) / length)). */
struct temperature_config {
    size_t length, offset; /* the first is 0 for none */
    float scale;
};

struct attention_config {
    enum rope_kind rope;
    float scale;           /* of scores; 0 for 1 / sqrt(key size) */
    float score_cap;       /* scores become cap x tanh(score / cap); 0 for none */
    float value_scale;     /* 0 for 1 */
    bool gated;            /* each query is followed by gates for its result */
    bool normalize_values; /* an RMS norm with no weights */
    bool normalize_heads;  /* the same for queries, and for keys that are no latents */
    bool norms_by_head;    /* ROLE_QUERIES_NORM and ROLE_KEYS_NORM take each head by itself */
    bool chunked;          /* the window starts at a multiple of its size */
    bool unmasks_images;   /* an image's tokens all see each other */
    struct temperature_config temperature;
};

/* The sizes on the way to and from a latent cache. */
struct latent_config {
    size_t query_rank; /* 0 if one matrix makes the queries */
    size_t key_size;   /* of a head, less the channels that the cache has beside the latent */
    size_t value_size; /* of a head's result, or of a group's */
    size_t output_groups;
    float epsilon;       /* of the latents' norms; 0 for the model's */
    bool groups_overlap; /* an entry is pooled from its own positions and the group before */
};

/* As in struct selection. */
struct indexer_config {
    size_t top, top_blocks, block_size;
    bool within_blocks;
    bool has_layer_norm;    /* on its keys, and not an RMSNorm */
    bool keys_from_entries; /* of the compressed cache, and not from the residual stream */
};

/* An FFN's hidden values are gate(GATE x) * up(UP x), or with no GATE matrix just gate(UP x). */
struct activation_config {
    enum activation gate, up;
    float limit; /* for those that clamp */
};

struct moe_config {
    struct routing routing;
    size_t expert_width, shared_width; /* hidden sizes; the second is 0 with no shared expert */
    size_t latent_width; /* if not 0, the routed experts work on a projection this wide */
    struct activation_config activation; /* the routed experts', if it has a gate */
    bool is_hashed;                      /* a table gives each token's experts */
    bool weighs_inputs;                  /* its one expert's weight multiplies the input */
};

enum topology {
    SEQUENTIAL,          /* the FFN reads the residual stream after the mixer has added to it */
    PARALLEL,            /* both read the layer's input */
    PARALLEL_ON_ONE_NORM /* the same, although the family's FFNs may have norms of their own */
};

/* Slots number the layers of one KV cache, or those with recurrent state. */
enum { RECURRENT = MAX_KV_CACHES, SLOT_KINDS };

enum layer_cache { MAIN_CACHE, COMPRESSED_CACHE, INDEX_CACHE, LAYER_CACHES };

struct cache_slot {
    size_t cache, slot;
};

struct layer_config {
    const struct sublayer *mixer, *ffn; /* either may be NULL */
    enum topology topology;
    float residual_scale; /* multiplies the mixer's and the FFN's results */
    /* The recurrent floats of the last two are their shares of the first's. */
    struct layer_state state, compressed, index_keys;

    struct attention_config attention;
    struct latent_config latent;
    struct indexer_config indexer;
    struct delta_shape delta;
    float min_log_decay; /* as in struct delta_net, and so is the next */
    bool sigmoid_gates;
    struct ssm_shape ssm;
    size_t conv_size; /* of a short convolution */
    struct activation_config activation;
    size_t ffn_width; /* a dense FFN's hidden size */
    struct moe_config moe;
    size_t ngram_reader; /* which of the layers that read the n-gram table it is, from 1; or 0 */

    /* A family sets none of these. */
    size_t index;
    struct cache_slot caches[LAYER_CACHES];
    size_t recurrent_slot;
    size_t first_source;   /* the first layer whose cache or list it reads; or itself */
    const char *gpu_lacks; /* what keeps it on the CPU; or NULL */
};

static inline const struct layer_state *cache_of(const struct layer_config *layer,
                                                 enum layer_cache which) {
    return which == MAIN_CACHE         ? &layer->state
           : which == COMPRESSED_CACHE ? &layer->compressed
                                       : &layer->index_keys;
}

#define NO_SLOT SIZE_MAX

/* `kind` is the index of a KV cache, or RECURRENT. */
static inline size_t slot_in(const struct layer_config *layer, size_t kind) {
    for (enum layer_cache which = 0; which < LAYER_CACHES; which++)
        if (cache_of(layer, which)->kv_heads && layer->caches[which].cache == kind)
            return layer->caches[which].slot;
    return kind == RECURRENT && layer->state.recurrent_floats ? layer->recurrent_slot : NO_SLOT;
}

struct stream_config {
    size_t count; /* 0 for the usual single one */
    size_t rank;  /* of their gates; 0 for hyper-connections, which have the rest */
    size_t sinkhorn_rounds;
    float epsilon;
    bool lags; /* a sublayer reads them by the weights that the one before it found */
};

/* Each head looks up one n-gram of 2 to `size` tokens. */
struct ngram_config {
    size_t size; /* 0 if there is no table */
    size_t heads, head_size, rows, conv_size;
    size_t filler;        /* the token that stands before the start */
    size_t mapped_tokens; /* how many have an id of their own for the hash; 0 if none has */
    uint64_t digest;      /* of the hash's constants */
};

/* What makes a config that of a next-token (MTP) head. */
struct mtp_config {
    size_t hidden_width;            /* of the rows that it takes and gives; 0 for any other model */
    size_t first_block;             /* the number of its layer in the file */
    bool takes_raw_rows;            /* those from before the output norm */
    bool has_embedding, has_output; /* of its own, and not its model's */
};

/* A field that changes logits, here or in the structs above, needs a row in identity.c. */
struct model_config {
    const struct family *family;
    struct layer_config *layers;
    size_t layer_count, width, vocabulary;
    size_t mtp_layers; /* follow the others in the file; the first is its MTP head */
    size_t positions;  /* the longest sequence that its weights allow */
    size_t context;    /* the same, or less for an embedder that was tuned on shorter texts */
    /* From the keys: the largest head count, the usual head size, and window layers' window. */
    size_t heads, head_size, sliding_window;

    enum norm_type norm;
    float norm_epsilon;
    float result_epsilon; /* of the norms on sublayers' results; 0 for the same */
    float embedding_scale;
    bool normalizes_embedding; /* by an RMS norm with no weights */
    float logit_cap;           /* logits become cap x tanh(logit / cap); 0 for none */
    float logit_scale;         /* applied before that; 0 for 1 */
    size_t layer_input;        /* the width of each per-layer embedding; 0 for none */
    bool alibi;

    bool is_encoder; /* every token sees the whole text, and there are no logits */
    enum activation pooler_activation;
    enum quern_pooling pooling;
    size_t token_types;
    size_t pooled;      /* the pooler's outputs; 0 if there is none */
    size_t dense_width; /* between ROLE_DENSE_UP and ROLE_DENSE_DOWN; 0 if there are none */
    size_t labels;      /* a classifier's outputs; 0 if there is none */

    struct stream_config streams;
    struct ngram_config ngrams;
    struct rope_config ropes[ROPES];
    struct mtp_config mtp;

    /* The rest follows from the layers, by config_gather. */
    struct kv_layout caches[MAX_KV_CACHES]; /* those with no window first; a context adds types */
    size_t cache_count;
    size_t recurrent_layers, recurrent_floats; /* the second is the most that one has */
    size_t journal_floats;                     /* 0 unless all of those layers have some */
    bool has_windows, unmasks_images;
    size_t experts, experts_used; /* the most of any layer */
    size_t head_columns;          /* the widest input of a matrix for each head */
    uint64_t expert_parameters;
};

/* For a family's configure_layer, which is asked for an MTP head's layer after the others. */
static inline bool is_mtp_layer(const struct model_config *config,
                                const struct layer_config *layer) {
    return layer->index >= config->layer_count;
}

static inline size_t ngram_conv_floats(const struct model_config *config) {
    return convolution_floats(config->streams.count * config->width,
                              max_size(config->ngrams.conv_size, 1), config->ngrams.size);
}

/* Groups the layers' KV caches by layout, gives each layer its slots, and sums up its experts. */
bool config_gather(struct model_config *config, quern_error *error);
bool config_copy(struct model_config *copy, const struct model_config *config, quern_error *error);
void config_release(struct model_config *config);

/* The first layer that stores keys and values in this slot of a KV cache. */
const struct layer_config *kv_owner(const struct model_config *config, size_t cache, size_t slot);

/* For a dimension or a role outside the layers, `layer` is 0. */
size_t config_dimension(const struct model_config *config, size_t layer, enum dimension dimension);
void config_dimensions(const struct model_config *config, size_t layer, size_t sizes[DIMENSIONS]);
/* How many matrices a tensor stacks: one for each expert or head, or else 1. */
size_t tensor_stack(const struct model_config *config, size_t layer,
                    const struct tensor_spec *spec);
/* Whether the family has the tensor, and the layer a place for it: one of no size is none. */
bool layer_has_role(const struct model_config *config, size_t layer, enum tensor_role role);
/* Whether files may keep a tensor for the role, although the layer does not use it. */
bool layer_spares_role(const struct model_config *config, size_t layer, enum tensor_role role);
/* The norm on an FFN's input. A parallel layer with none of its own shares the mixer's. */
enum tensor_role ffn_input_norm(const struct model_config *config, size_t layer);

#endif
