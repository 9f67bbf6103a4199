/* The roles that a model's tensors play, and the dimensions in which their shapes are written. */
#ifndef QUERN_MODEL_ROLES_H
#define QUERN_MODEL_ROLES_H

#include <stdbool.h>
#include <stddef.h>

/* A matrix or a LayerNorm named X.weight may have an X.bias beside it, which needs no role of its
 * own. Tensors are loaded and written in this order, so a fused role precedes its slices. */
enum tensor_role {
    NO_ROLE,
    ROLE_EMBEDDING,
    ROLE_POSITION_EMBEDDING,
    ROLE_TYPE_EMBEDDING,
    ROLE_EMBEDDING_NORM,
    /* Per-layer embeddings come from a table, and from a projection of the token's embedding. */
    ROLE_LAYER_INPUTS_EMBEDDING,
    ROLE_LAYER_INPUTS_PROJECTION,
    ROLE_LAYER_INPUTS_NORM,
    ROLE_OUTPUT_NORM,
    ROLE_OUTPUT,
    /* A reranker's score is CLASSIFIER x tanh(POOLER x the first token's state), or in a decoder
     * CLASSIFIER x the last token's. */
    ROLE_POOLER,
    ROLE_CLASSIFIER,
    ROLE_ROPE_DIVISORS,
    ROLE_ROPE_DIVISORS_SHORT,
    ROLE_ROPE_DIVISORS_LONG,

    /* Any mixer or FFN can have a norm on its input, one on its result, and one on the sum of that
     * result and the residual stream. */
    ROLE_ATTENTION_NORM,
    ROLE_ATTENTION_RESULT_NORM,
    ROLE_ATTENTION_SUM_NORM,
    ROLE_FFN_NORM,
    ROLE_FFN_RESULT_NORM,
    ROLE_FFN_SUM_NORM,
    ROLE_LAYER_SCALE,

    ROLE_QKV,
    ROLE_QUERY,
    ROLE_QUERY_NORM,
    ROLE_SINKS,
    ROLE_ATTENTION_OUT,
    ROLE_KEY,
    ROLE_VALUE, /* without it, the KEY matrix makes the values too */
    ROLE_KEY_NORM,

    ROLE_DELTA_QKV_GATE,
    ROLE_DELTA_QKV,
    ROLE_DELTA_GATE,
    ROLE_DELTA_BETA_ALPHA,
    ROLE_DELTA_ALPHA,
    ROLE_DELTA_BETA,
    ROLE_DELTA_CONV,
    ROLE_DELTA_DECAY,
    ROLE_DELTA_STEP_BIAS,
    ROLE_DELTA_NORM,
    ROLE_DELTA_OUT,

    ROLE_GATE_UP,
    ROLE_GATE,
    ROLE_UP,
    ROLE_DOWN,

    ROLE_SHARED_GATE,
    ROLE_SHARED_UP,
    ROLE_SHARED_DOWN,
    ROLE_SHARED_EXPERT_GATE, /* one logit, whose sigmoid weighs the shared expert */
    ROLE_SHARED_RESULT_NORM,
    ROLE_ROUTER_NORM, /* replaces FFN_NORM for the router, and divides its logits by sqrt(width) */
    ROLE_ROUTER,
    ROLE_SELECTION_BIAS, /* added to an expert's score for top-k, but not to its weight */
    ROLE_EXPERTS_NORM,   /* replaces FFN_NORM for the routed experts */
    ROLE_EXPERT_GATE_UP,
    ROLE_EXPERT_GATE,
    ROLE_EXPERT_UP,
    ROLE_EXPERT_DOWN,
    ROLE_EXPERT_SCALES,
    ROLE_EXPERTS_RESULT_NORM,

    ROLE_LAYER_INPUT_GATE,
    ROLE_LAYER_INPUT_OUT,
    ROLE_LAYER_INPUT_RESULT_NORM,

    ROLE_COUNT
};

/* config_dimension gives each one's size in a layer. */
enum dimension {
    DIM_ONE,    /* as a row count, marks a vector */
    DIM_SINGLE, /* the row count of a matrix with one row */
    DIM_WIDTH,
    DIM_VOCABULARY,
    DIM_POSITIONS,
    DIM_TOKEN_TYPES,
    DIM_POOLED,
    DIM_LABELS,
    DIM_HEADS,
    DIM_HEAD,    /* of one query or key */
    DIM_QUERIES, /* heads x key size, and heads x value size more with gated attention */
    DIM_KEYS,    /* KV heads x key size */
    DIM_VALUES,  /* KV heads x value size */
    DIM_QKV,
    DIM_ATTENDED, /* heads x value size, or the width in a layer that does not attend */
    DIM_ROPE_PAIRS,
    DIM_FFN,
    DIM_GATE_UP,
    DIM_EXPERTS,
    DIM_EXPERT_FFN,
    DIM_EXPERT_GATE_UP,
    DIM_SHARED_FFN,
    DIM_DELTA_HEADS, /* of values */
    DIM_DELTA_HEAD,
    DIM_DELTA_VALUES,
    DIM_DELTA_QKV,
    DIM_DELTA_QKV_GATE,
    DIM_DELTA_BETA_ALPHA,
    DIM_DELTA_CONV,
    DIM_LAYER_INPUT,
    DIM_LAYER_INPUTS
};

/* Where a role's tensors are. */
enum role_scope {
    IN_SUBLAYERS, /* in each layer whose mixer or FFN lists the role */
    IN_ALL_LAYERS,
    BEFORE_LAYERS,
    AFTER_LAYERS,
    BESIDE_LAYERS /* one for the model, of which each device that runs layers has a copy */
};

#define MAX_SLICES 3

struct role_traits {
    enum role_scope scope;
    enum dimension needs; /* the role is absent where this dimension is 0 */
    bool is_table;        /* its rows are looked up, so it has no bias */
    bool is_convolution;  /* it has a row of weights for each channel, and is kept as floats */
    bool is_routed;       /* it goes with the routed experts, which --cpu-moe keeps on the CPU */
    bool makes_kv;        /* unused in a layer that shares another's keys and values */
    bool stays_f32;       /* GGUF's readers want this matrix in F32 */
    /* For a fused tensor: the roles whose outputs it holds, one after another. */
    size_t slice_count;
    struct {
        enum tensor_role role;
        enum dimension rows;
    } slices[MAX_SLICES];
};

extern const struct role_traits role_traits[ROLE_COUNT];

static inline bool role_is_per_layer(enum tensor_role role) {
    return role_traits[role].scope == IN_SUBLAYERS || role_traits[role].scope == IN_ALL_LAYERS;
}

#endif
