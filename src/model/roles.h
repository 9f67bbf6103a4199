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
    /* An embedder's pooled state may pass through these two. */
    ROLE_DENSE_UP,
    ROLE_DENSE_DOWN,
    ROLE_ROPE_DIVISORS,
    ROLE_ROPE_DIVISORS_SHORT,
    ROLE_ROPE_DIVISORS_LONG,
    ROLE_NGRAM_TABLE,
    /* What joins several residual streams: by hyper-connections, or by gates. */
    ROLE_OUTPUT_STREAM_MIX,
    ROLE_OUTPUT_STREAM_BIASES,
    ROLE_OUTPUT_STREAM_SCALES,
    ROLE_OUTPUT_STREAM_NORM,
    ROLE_OUTPUT_STREAM_DOWN,
    ROLE_OUTPUT_STREAM_UP,

    /* Any mixer or FFN can have a norm on its input, one on its result, and one on the sum of that
     * result and the residual stream. */
    ROLE_ATTENTION_NORM,
    ROLE_ATTENTION_RESULT_NORM,
    ROLE_ATTENTION_SUM_NORM,
    ROLE_FFN_NORM,
    ROLE_FFN_RESULT_NORM,
    ROLE_FFN_SUM_NORM,
    ROLE_LAYER_SCALE,

    ROLE_MIXER_STREAM_MIX,
    ROLE_MIXER_STREAM_BIASES,
    ROLE_MIXER_STREAM_SCALES,
    ROLE_MIXER_STREAM_NORM,
    ROLE_MIXER_STREAM_DOWN_INJECT,
    ROLE_MIXER_STREAM_DOWN,
    ROLE_MIXER_STREAM_INJECT,
    ROLE_MIXER_STREAM_UP,
    ROLE_FFN_STREAM_MIX,
    ROLE_FFN_STREAM_BIASES,
    ROLE_FFN_STREAM_SCALES,
    ROLE_FFN_STREAM_NORM,
    ROLE_FFN_STREAM_DOWN_INJECT,
    ROLE_FFN_STREAM_DOWN,
    ROLE_FFN_STREAM_INJECT,
    ROLE_FFN_STREAM_UP,

    ROLE_NGRAM_KEY_VALUE,
    ROLE_NGRAM_KEY,
    ROLE_NGRAM_VALUE,
    ROLE_NGRAM_KEY_NORM,
    ROLE_NGRAM_QUERY_NORM,
    ROLE_NGRAM_CONV_NORM,
    ROLE_NGRAM_CONV,

    ROLE_QKV,
    ROLE_QUERY,
    ROLE_QUERY_NORM,
    ROLE_SINKS,
    ROLE_ATTENTION_OUT,
    ROLE_KEY,
    ROLE_VALUE, /* without it, the KEY matrix makes the values too */
    ROLE_KEY_NORM,
    ROLE_QUERIES_NORM, /* of all heads at once or with weights for each, as is the next */
    ROLE_KEYS_NORM,
    ROLE_ATTENTION_GATE, /* its sigmoids multiply the results' channels */
    ROLE_HEAD_GATE,      /* the same, with one for each head */

    ROLE_QUERY_DOWN,
    ROLE_QUERY_DOWN_NORM,
    ROLE_QUERY_UP,
    ROLE_QUERY_WHOLE, /* in place of those three */
    ROLE_LATENT,
    ROLE_LATENT_NORM,
    ROLE_LATENT_UP,
    ROLE_KEY_UP, /* transposed, so that it takes a query to the latents' space */
    ROLE_VALUE_UP,
    ROLE_GROUP_OUT,
    ROLE_COMPRESSOR_VALUE,
    ROLE_COMPRESSOR_GATE,
    ROLE_COMPRESSOR_PLACES, /* the gates' biases, for each place in a group */
    ROLE_COMPRESSOR_NORM,

    ROLE_INDEX_QUERY_KEY,
    ROLE_INDEX_QUERY,
    ROLE_INDEX_QUERY_NORM,
    ROLE_INDEX_WEIGHTS,
    ROLE_INDEX_KEY,
    ROLE_INDEX_KEY_NORM,
    ROLE_INDEX_GATE,
    ROLE_INDEX_PLACES,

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

    ROLE_KDA_QKV,
    ROLE_KDA_QUERY,
    ROLE_KDA_KEY,
    ROLE_KDA_VALUE,
    ROLE_KDA_CONVS,
    ROLE_KDA_QUERY_CONV,
    ROLE_KDA_KEY_CONV,
    ROLE_KDA_VALUE_CONV,
    ROLE_KDA_ALPHA_DOWN,
    ROLE_KDA_ALPHA_UP,
    ROLE_KDA_GATE_DOWN,
    ROLE_KDA_GATE_UP,

    ROLE_SSM_IN,
    ROLE_SSM_CONV,
    ROLE_SSM_DECAY,
    ROLE_SSM_SKIP,
    ROLE_SSM_STEP_BIAS,
    ROLE_SSM_NORM,
    ROLE_SSM_OUT,

    ROLE_CONV_IN,
    ROLE_CONV_INPUT_GATE,
    ROLE_CONV_OUTPUT_GATE,
    ROLE_CONV_INPUT,
    ROLE_CONV,
    ROLE_CONV_OUT,

    ROLE_GATE_UP,
    ROLE_GATE,
    ROLE_UP,
    ROLE_DOWN,

    ROLE_SHARED_GATE_UP,
    ROLE_SHARED_GATE,
    ROLE_SHARED_UP,
    ROLE_SHARED_DOWN,
    ROLE_SHARED_EXPERT_GATE, /* one logit, whose sigmoid weighs the shared expert */
    ROLE_SHARED_RESULT_NORM,
    ROLE_ROUTER_NORM, /* replaces FFN_NORM for the router, and divides its logits by sqrt(width) */
    ROLE_ROUTER,
    ROLE_SELECTION_BIAS, /* added to an expert's score for top-k, but not to its weight */
    ROLE_EXPERT_TABLE,   /* each token's experts */
    ROLE_TO_EXPERT_LATENT,
    ROLE_FROM_EXPERT_LATENT,
    ROLE_EXPERTS_NORM, /* replaces FFN_NORM for the routed experts */
    ROLE_EXPERT_GATE_UP,
    ROLE_EXPERT_GATE,
    ROLE_EXPERT_UP,
    ROLE_EXPERT_DOWN,
    ROLE_EXPERT_SCALES,
    ROLE_EXPERTS_RESULT_NORM,

    ROLE_LAYER_INPUT_GATE,
    ROLE_LAYER_INPUT_OUT,
    ROLE_LAYER_INPUT_RESULT_NORM,

    /* An MTP head's layer reads PROJECTION x the norms of an embedding and of a hidden row. */
    ROLE_MTP_EMBEDDING_NORM,
    ROLE_MTP_HIDDEN_NORM,
    ROLE_MTP_PROJECTION,
    /* Each of these takes the place of one of the model's own. */
    ROLE_MTP_EMBEDDING,
    ROLE_MTP_OUTPUT_NORM,
    ROLE_MTP_OUTPUT,
    ROLE_MTP_STREAM_MIX,
    ROLE_MTP_STREAM_BIASES,
    ROLE_MTP_STREAM_SCALES,
    ROLE_MTP_STREAM_NORM,
    ROLE_MTP_STREAM_DOWN,
    ROLE_MTP_STREAM_UP,
    /* An assistant's way from an embedding and a hidden row to its own width, and back to a row. */
    ROLE_ASSISTANT_IN,
    ROLE_ASSISTANT_OUT,

    ROLE_COUNT
};

/* config_dimension gives each one's size in a layer. */
enum dimension {
    DIM_ONE,    /* as a row count, marks a vector */
    DIM_SINGLE, /* the row count of a matrix with one row */
    DIM_THREE,
    DIM_WIDTH,
    DIM_VOCABULARY,
    DIM_POSITIONS,
    DIM_TOKEN_TYPES,
    DIM_POOLED,
    DIM_LABELS,
    DIM_DENSE,
    DIM_HEADS,
    DIM_KV_HEADS,
    DIM_HEAD,    /* of one query or key */
    DIM_QUERIES, /* heads x key size, and heads x value size more with gated attention */
    DIM_KEYS,    /* KV heads x key size */
    DIM_VALUES,  /* KV heads x value size */
    DIM_QKV,
    DIM_ATTENDED, /* heads x value size, or the width in a layer that does not attend */
    DIM_ROPE_PAIRS,
    DIM_HEAD_PAIRS,
    DIM_TEMPERATURE,

    DIM_QUERY_RANK,
    DIM_WHOLE_QUERIES, /* DIM_QUERIES, if there is no query rank */
    DIM_LATENT,
    DIM_LATENT_HEAD, /* a latent, and the channels that turn */
    DIM_LATENT_HEADS,
    DIM_LATENT_UP,
    DIM_UP_KEY,
    DIM_UP_VALUE,
    DIM_GROUPS,
    DIM_GROUP_HEADS,
    DIM_SOFTMAX_TOTALS,
    DIM_ENTRY, /* of a compressed cache, in a layer that makes them */
    DIM_COMPRESSOR,
    DIM_COMPRESSOR_GATES,
    DIM_RATIO,
    DIM_GROUP_COS_SIN,

    DIM_INDEX_HEADS,
    DIM_INDEX_HEAD,
    DIM_INDEX_QUERIES,
    DIM_INDEX_KEY, /* in a layer that makes them */
    DIM_INDEX_QUERY_KEY,
    DIM_INDEX_POOLED, /* what a key is pooled from */
    DIM_ENTRY_LIST,
    DIM_BLOCK_LIST,

    DIM_DELTA_HEADS, /* of values */
    DIM_DELTA_HEAD,
    DIM_DELTA_VALUES,
    DIM_DELTA_QKV,
    DIM_DELTA_QKV_GATE,
    DIM_DELTA_BETA_ALPHA,
    DIM_TAPS, /* of the mixer's convolution */
    DIM_CONV_INPUTS,
    DIM_SSM_HEADS,
    DIM_SSM_GROUPS,
    DIM_SSM_INNER,
    DIM_SSM_GROUP,
    DIM_SSM_CHANNELS,
    DIM_SSM_INPUTS,

    DIM_FFN,
    DIM_GATE_UP,
    DIM_EXPERTS,
    DIM_HASHED_EXPERTS, /* those that a token uses, if a table routes */
    DIM_EXPERT_LATENT,
    DIM_EXPERT_INPUT,     /* that, or else the width */
    DIM_OWN_EXPERT_INPUT, /* the same, if the experts do not read the residual stream itself */
    DIM_EXPERT_FFN,
    DIM_EXPERT_GATE_UP,
    DIM_SHARED_FFN,
    DIM_SHARED_GATE_UP,

    DIM_LAYER_INPUT,
    DIM_LAYER_INPUTS,
    DIM_STREAMS,
    DIM_ALL_STREAMS,
    DIM_STREAM_WEIGHTS,
    DIM_STREAM_RANK,
    DIM_STREAM_DOWN_INJECT,
    DIM_NGRAM_HEAD,
    DIM_NGRAM_TABLE,
    DIM_NGRAM_ROWS,
    DIM_NGRAM_KEYS,
    DIM_NGRAM_KEYS_VALUE,
    DIM_NGRAM_TAPS,
    DIM_MTP_HIDDEN, /* a hidden row; these two are 0 outside an MTP head */
    DIM_MTP_INPUT,  /* an embedding, and then that row */
    DIMENSIONS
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
    enum dimension needs;      /* the role is absent where this dimension is 0 */
    enum dimension stack;      /* it has a matrix for each of these */
    enum tensor_role replaces; /* an MTP head loads it in this role from outside the layers */
    bool is_table;             /* its rows are looked up, so it has no bias */
    bool is_convolution;       /* it has a row of weights for each channel, and is kept as floats */
    bool is_floats;            /* it is no matrix, whatever its shape, and is loaded as one row */
    bool is_indexers;          /* unused in a layer that follows another's indexer */
    bool is_routed; /* it goes with the routed experts, which --cpu-moe keeps on the CPU */
    bool makes_kv;  /* unused in a layer that shares another's keys and values */
    bool stays_f32; /* GGUF's readers want this matrix in F32 */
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
