/* A model's sizes and settings, read from its keys and checked. */
#ifndef QUERN_MODEL_CONFIG_H
#define QUERN_MODEL_CONFIG_H

#include "backend/backend.h"
#include "model/checkpoint.h"
#include "model/family.h"
#include "model/keys.h"
#include "quern.h"

/* Far above any real model, and low enough that no product of sizes overflows. */
enum { MAX_LAYERS = 512, MAX_HEADS = 1024, MAX_WIDTH = 1 << 20 };

enum rope_scaling { ROPE_PLAIN, ROPE_LINEAR, ROPE_YARN, ROPE_LONG };

/* Marks a pair that does not turn. */
#define ROPE_STILL_DIVISOR 1e30f

struct rope_settings {
    enum rope_scaling scaling;
    size_t size; /* how many of a head's channels turn; 0 in a model without RoPE */
    size_t original_context;
    float base, factor, beta_fast, beta_slow;
    float attention_factor; /* multiplies cosines and sines, on top of YaRN's own factor */
    float yarn_magnitude;   /* YaRN's own factor; 0 for the usual 1 + 0.1 ln(factor) */
    bool exact_ramp;        /* the ends of YaRN's ramp are not rounded to whole pairs */
};

/* How a layer sees earlier tokens. The two kinds of attention each have a cache. */
enum mixer { MIXER_FULL = CACHE_FULL, MIXER_WINDOW = CACHE_WINDOW, MIXER_DELTA, MIXERS };

struct layer_settings {
    enum mixer mixer;
    size_t ffn; /* 0 if it has only routed experts */
    /* Attends with the cache of the last layer of its kind that stores one. */
    bool borrows_cache;
    size_t slot; /* in its kind's cache or state */
};

struct attention_settings {
    size_t kv_heads, head_size;
    size_t window; /* how many positions a token sees, itself included; 0 for all */
};

/* A member that changes logits must enter a model's identity too. */
struct model_config {
    const struct family *family;
    size_t layers, width, heads, vocabulary;
    size_t mtp_layers; /* follow the others in the file, to predict further tokens; never run */
    size_t positions;  /* the longest sequence that its weights allow */
    size_t context;    /* the same, or less for an embedder that was tuned on shorter texts */
    struct layer_settings layer[MAX_LAYERS];
    size_t slots[MIXERS];

    bool layer_norm; /* norms subtract the mean, and may have a bias */
    float norm_epsilon;
    float embedding_scale;
    float logit_cap; /* logits become cap x tanh(logit / cap); 0 for none */
    /* A feed-forward network is ffn_activation(gate) x up_activation(up), or with no gate just
     * ffn_activation(up). */
    enum activation ffn_activation, up_activation;
    float activation_limit;
    enum activation pooler_activation;
    size_t layer_input; /* the width of each layer's own input; 0 for none */

    struct attention_settings attention[CACHE_KINDS];
    float attention_scale; /* 0 for 1 / sqrt(head size) */
    bool gated_attention;  /* as in struct attention */
    bool normalize_values;
    bool alibi;
    struct rope_settings rope;
    struct rope_settings window_rope; /* with a size of 0, window layers use the other */

    struct delta_shape delta;
    struct routing routing; /* with no experts in a dense model */
    size_t expert_ffn;

    bool is_encoder;               /* every token sees the whole text, and there are no logits */
    bool scores_are_probabilities; /* a softmax follows a classifier with several labels */
    enum quern_pooling pooling;
    size_t token_types;
    size_t pooled; /* the pooler's outputs; 0 if there is none */
    size_t labels; /* a classifier's outputs; 0 if there is none */
};

bool rope_scaling_by_name(const char *name, enum rope_scaling *scaling, quern_error *error);

/* Fails for a file that has none, such as an importance matrix. */
bool config_read_architecture(const struct metadata *meta, const char **architecture,
                              quern_error *error);
/* All but the vocabulary, token types, pooled outputs and labels, which stay 0. */
bool config_read_keys(const struct checkpoint *checkpoint, struct model_config *settings,
                      quern_error *error);
/* Those too, which are the row counts of their tensors. */
bool config_read(const struct checkpoint *checkpoint, struct model_config *settings,
                 quern_error *error);
size_t config_dimension(const struct model_config *settings, size_t layer,
                        enum dimension dimension);

/* For a family's adjust(). */

/* Reads attention.sliding_window and its pattern, which by default gives the window to all but
 * the last of each `period` layers. `usual_window` is the key's fallback. */
void settings_read_windows(struct key_reader *reader, struct model_config *settings, size_t period,
                           int64_t usual_window);
/* Gives window layers a RoPE of their own, which is never scaled. */
void settings_read_window_rope(struct key_reader *reader, struct model_config *settings);
/* Reads the ssm keys, and which layers are delta nets. */
void settings_read_delta(struct key_reader *reader, struct model_config *settings);
/* Reads the expert keys, if expert_count is set, over the gating and normalize that
 * settings->routing holds. With `shared`, layers keep a dense network beside their experts. */
void settings_read_experts(struct key_reader *reader, struct model_config *settings, bool shared);

#endif
