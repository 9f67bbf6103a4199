/* A family of models: its names, its tensors, and how its layers differ from the plain decoder. */
#ifndef QUERN_MODEL_FAMILY_H
#define QUERN_MODEL_FAMILY_H

#include "base/error.h"

/* What a tensor does. A layer runs the parts whose tensors it has. A matrix or a LayerNorm named
 * X.weight may have an X.bias beside it, which needs no role or row of its own. */
enum tensor_role {
    ROLE_EMBEDDING,
    ROLE_POSITION_EMBEDDING,
    ROLE_TYPE_EMBEDDING,
    ROLE_EMBEDDING_NORM,
    /* Each layer gets an input of its own: from a table, and from the token's embedding. */
    ROLE_LAYER_INPUTS_EMBEDDING,
    ROLE_LAYER_INPUTS_PROJECTION,
    ROLE_LAYER_INPUTS_NORM,
    ROLE_OUTPUT_NORM,
    ROLE_OUTPUT,
    /* A reranker's score is CLASSIFIER x tanh(POOLER x the first token's state). */
    ROLE_POOLER,
    ROLE_CLASSIFIER,
    ROLE_ROPE_DIVISORS,
    ROLE_ROPE_DIVISORS_SHORT,
    ROLE_ROPE_DIVISORS_LONG,

    /* In every layer. Attention, or a delta net, and the feed-forward network can each have a norm
     * on their input, on their result, and on the sum of that with the residual. */
    ROLE_ATTENTION_NORM,
    ROLE_ATTENTION_RESULT_NORM,
    ROLE_ATTENTION_SUM_NORM,
    ROLE_FFN_NORM,
    ROLE_FFN_RESULT_NORM,
    ROLE_FFN_SUM_NORM,
    ROLE_LAYER_SCALE,

    /* In layers that attend. */
    ROLE_QKV, /* QUERY, KEY and VALUE in one */
    ROLE_QUERY,
    ROLE_QUERY_NORM,
    ROLE_SINKS,
    ROLE_ATTENTION_OUT,
    /* In those of them that store keys. With no VALUE, the KEY matrix makes the values too. */
    ROLE_KEY,
    ROLE_VALUE,
    ROLE_KEY_NORM,

    /* In gated delta nets. */
    ROLE_DELTA_QKV,
    ROLE_DELTA_GATE,
    ROLE_DELTA_ALPHA,
    ROLE_DELTA_BETA,
    ROLE_DELTA_TAPS,
    ROLE_DELTA_DECAY,
    ROLE_DELTA_STEP_BIAS,
    ROLE_DELTA_NORM,
    ROLE_DELTA_OUT,

    /* In a dense feed-forward network, which beside experts is the shared expert. */
    ROLE_GATE_UP, /* GATE and UP in one */
    ROLE_GATE,
    ROLE_UP,
    ROLE_DOWN,

    /* In models with experts. */
    ROLE_SHARED_EXPERT_GATE,
    ROLE_SHARED_RESULT_NORM,
    ROLE_ROUTER_NORM, /* replaces FFN_NORM for the router, whose logits then shrink by sqrt(width) */
    ROLE_ROUTER,
    ROLE_CHOICE_BIAS,
    ROLE_EXPERTS_NORM,   /* replaces FFN_NORM for the experts */
    ROLE_EXPERT_GATE_UP, /* EXPERT_GATE and EXPERT_UP in one */
    ROLE_EXPERT_GATE,
    ROLE_EXPERT_UP,
    ROLE_EXPERT_DOWN,
    ROLE_EXPERT_SCALES,
    ROLE_EXPERTS_RESULT_NORM,

    /* In models with layer inputs. */
    ROLE_LAYER_INPUT_GATE,
    ROLE_LAYER_INPUT_OUT,
    ROLE_LAYER_INPUT_RESULT_NORM,

    ROLE_COUNT,
    NO_ROLE = ROLE_COUNT,
    FIRST_LAYER_ROLE = ROLE_ATTENTION_NORM
};

enum dimension {
    DIM_ONE,    /* as a row count, marks a vector */
    DIM_SINGLE, /* the row count of a matrix with one row */
    DIM_WIDTH,
    DIM_VOCABULARY,
    DIM_CONTEXT,
    DIM_TOKEN_TYPES,
    DIM_LABELS,
    DIM_HEADS,
    DIM_HEAD,
    DIM_ATTENDED, /* heads x head size */
    DIM_QUERIES,  /* the same, or twice that with gated attention */
    DIM_KEYS,     /* key-value heads x head size */
    DIM_QKV,
    DIM_ROPE_PAIRS,
    DIM_FFN,
    DIM_GATE_UP,
    DIM_EXPERTS,
    DIM_EXPERT_FFN,
    DIM_EXPERT_GATE_UP,
    DIM_DELTA_HEADS, /* of values */
    DIM_DELTA_HEAD,
    DIM_DELTA_VALUES,
    DIM_DELTA_QKV,
    DIM_DELTA_TAPS,
    DIM_LAYER_INPUT,
    DIM_LAYER_INPUTS
};

enum tensor_flags {
    TENSOR_OPTIONAL = 1,
    /* Hugging Face rotates a head's output i with i + n/2, and GGUF's llama 2i with 2i + 1, where
     * n is the rotated size. Reading a Hugging Face tensor interleaves those outputs. */
    TENSOR_INTERLEAVE_HEADS = 2,
    /* A matrix for each expert, stacked along a third dimension. Its bias has a row for each. */
    TENSOR_PER_EXPERT = 4
};

struct tensor_spec {
    enum tensor_role role;
    /* For a layer's tensor, what follows "blk.N." and the family's hf_layer_prefix "N.". */
    const char *gguf_name, *hf_name; /* hf_name is NULL for one made from config.json */
    enum dimension columns, rows;
    int flags;
};

struct key_reader;
struct model_settings;

struct family {
    const char *name;                  /* general.architecture */
    const char *const *hf_model_types; /* config.json's model_type; ends with NULL */
    const char *hf_layer_prefix;
    /* The family's own tensors, then a shared table for the roles that those leave out. Each ends
     * with an empty row. */
    const struct tensor_spec *tensors, *shared_tensors;
    bool rope_adjacent_pairs; /* rotate 2i with 2i + 1, not i with i + n/2 */
    bool has_sliding_window;  /* attention.sliding_window, if set, applies to every layer */
    /* Changes the plain decoder's settings, once the common keys are read. May be NULL. */
    void (*adjust)(struct key_reader *reader, struct model_settings *settings);
};

/* The tensors of the plain pre-norm decoder. */
extern const struct tensor_spec decoder_tensors[];

/* Both fail with the list of those that we have. */
const struct family *family_by_name(const char *architecture, quern_error *error);
const struct family *family_by_hf_type(const char *model_type, quern_error *error);

/* NULL if the family has no such tensor. */
const struct tensor_spec *family_tensor(const struct family *family, enum tensor_role role);

#define TENSOR_NAME_SIZE 128
/* `layer` is ignored for a tensor outside the layers. */
void tensor_gguf_name(const struct tensor_spec *spec, size_t layer, char name[TENSOR_NAME_SIZE]);
/* Turns the name X.weight into X.bias. False for any other name. */
bool tensor_bias_name(char *name);

#endif
