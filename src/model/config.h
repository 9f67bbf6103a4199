/* A model's description: what each layer is, and the few settings that all layers share. */
#ifndef QUERN_MODEL_CONFIG_H
#define QUERN_MODEL_CONFIG_H

#include "backend/backend.h"
#include "model/family.h"
#include "model/sublayer.h"
#include "quern.h"

/* Far above any real model, and low enough that no product of sizes overflows. */
enum { MAX_LAYERS = 512, MAX_HEADS = 1024, MAX_WIDTH = 1 << 20 };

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
};

/* Sliding-window layers may have a RoPE of their own. */
enum rope_kind { MAIN_ROPE, WINDOW_ROPE, ROPES, NO_ROPE = ROPES };

/* What a layer keeps for a sequence. The engine knows nothing else about a layer. */
struct layer_state {
    size_t heads, kv_heads, key_size, value_size; /* of its KV cache; 0 if it has none */
    size_t window;           /* how many positions a token sees, itself included; 0 for all */
    bool shares_kv;          /* it reads the KV cache of the last earlier layer with its window */
    size_t recurrent_floats; /* a state of fixed size, which cannot go back to an earlier token */
};

struct attention_config {
    enum rope_kind rope;
    float scale;           /* of scores; 0 for 1 / sqrt(key size) */
    bool gated;            /* each query is followed by gates for its result */
    bool normalize_values; /* an RMS norm with no weights */
};

/* An FFN's hidden values are gate(GATE x) * up(UP x), or with no GATE matrix just gate(UP x). */
struct activation_config {
    enum activation gate, up;
    float limit; /* for those that clamp */
};

struct moe_config {
    struct routing routing;
    size_t expert_width, shared_width; /* hidden sizes; the second is 0 with no shared expert */
};

enum topology {
    SEQUENTIAL, /* the FFN reads the residual stream after the mixer has added to it */
    PARALLEL    /* both read the layer's input */
};

/* Slots number the layers of one KV cache, or those with recurrent state. */
enum { RECURRENT = MAX_KV_CACHES, SLOT_KINDS };

struct layer_config {
    const struct sublayer *mixer, *ffn; /* either may be NULL */
    enum topology topology;
    float residual_scale; /* multiplies the mixer's and the FFN's results */
    struct layer_state state;

    struct attention_config attention;
    struct delta_shape delta;
    struct activation_config activation;
    size_t ffn_width; /* a dense FFN's hidden size */
    struct moe_config moe;

    /* A family sets none of these. */
    size_t index;
    size_t cache, kv_slot, recurrent_slot;
};

/* A field that changes logits, here or in the structs above, needs a row in identity.c. */
struct model_config {
    const struct family *family;
    struct layer_config *layers;
    size_t layer_count, width, vocabulary;
    size_t mtp_layers; /* follow the others in the file, to predict further tokens; never run */
    size_t positions;  /* the longest sequence that its weights allow */
    size_t context;    /* the same, or less for an embedder that was tuned on shorter texts */
    /* From the keys: the largest head count, the usual head size, and window layers' window. */
    size_t heads, head_size, sliding_window;

    enum norm_type norm;
    float norm_epsilon;
    float embedding_scale;
    float logit_cap;    /* logits become cap x tanh(logit / cap); 0 for none */
    size_t layer_input; /* the width of each per-layer embedding; 0 for none */
    bool alibi;

    bool is_encoder; /* every token sees the whole text, and there are no logits */
    enum activation pooler_activation;
    enum quern_pooling pooling;
    size_t token_types;
    size_t pooled; /* the pooler's outputs; 0 if there is none */
    size_t labels; /* a classifier's outputs; 0 if there is none */

    struct rope_config ropes[ROPES];

    /* The rest follows from the layers, by config_gather. */
    struct kv_layout caches[MAX_KV_CACHES]; /* those with no window first; a context adds types */
    size_t cache_count;
    size_t recurrent_layers, recurrent_floats; /* the second is the most that one has */
    bool has_windows;
    size_t experts, experts_used; /* the most of any layer */
    uint64_t expert_parameters;
};

/* Groups the layers' KV caches by layout, gives each layer its slots, and sums up its experts. */
bool config_gather(struct model_config *config, quern_error *error);
bool config_copy(struct model_config *copy, const struct model_config *config, quern_error *error);
void config_release(struct model_config *config);

/* The first layer that stores keys and values in this slot of a KV cache. */
const struct layer_config *kv_owner(const struct model_config *config, size_t cache, size_t slot);

/* For a dimension or a role outside the layers, `layer` is 0. */
size_t config_dimension(const struct model_config *config, size_t layer, enum dimension dimension);
/* Whether a layer has a place for the role, if its family has the tensor. */
bool layer_has_role(const struct model_config *config, size_t layer, enum tensor_role role);
/* Whether files may keep a tensor for the role, although the layer does not use it. */
bool layer_spares_role(const struct model_config *config, size_t layer, enum tensor_role role);
/* The norm on an FFN's input. A parallel layer with none of its own shares the mixer's. */
enum tensor_role ffn_input_norm(const struct model_config *config, size_t layer);

#endif
