/* A sublayer is one half of a layer: a mixer, which lets tokens see each other, or an FFN. Each
 * kind is one file in mixers/ or ffn/, behind this table. */
#ifndef QUERN_MODEL_SUBLAYER_H
#define QUERN_MODEL_SUBLAYER_H

#include "model/roles.h"

/* A pass's activations. Each has a row for each token, and is as wide as its widest use. */
enum buffer_id {
    NO_BUFFER,
    HIDDEN, /* the residual stream */
    NORMED, /* a matmul's input after its norm, made only for observers */
    RESULT, /* of a sublayer, before it joins HIDDEN */
    QUERIES,
    KEYS,
    VALUES,
    TEMPERATURES,
    HEAD_GATES,
    QUERY_LATENT,
    LATENT_HEADS,
    SOFTMAX_TOTALS,
    POOLED_VALUES, /* these two are pooled into the next */
    POOLED_GATES,
    ENTRIES,
    INDEX_QUERIES,
    INDEX_WEIGHTS,
    ENTRY_LIST, /* these two last until the next indexer */
    BLOCK_LIST,
    MIXED, /* the input of a mixer's output matrix */
    LINEAR_MIXER_INPUT,
    FFN_HIDDEN,
    ROUTER_LOGITS,
    SHARED_EXPERT_GATES,
    EXPERT_INPUT,
    EXPERT_HIDDEN, /* has a row for each assignment of a token to an expert */
    EXPERTS_SUM,
    LAYER_INPUTS,
    PROJECTED_INPUTS,
    LAYER_INPUT,
    STREAMS,
    NORMED_STREAMS,
    STREAM_WEIGHTS,
    STREAM_GATES,
    NGRAM_ROWS,
    NGRAM_KEYS,
    MTP_INPUT,
    MAIN_COS_SIN,
    WINDOW_COS_SIN,
    INDEX_COS_SIN,
    GROUP_COS_SIN,
    OUTPUT, /* a step's results, of which each of its micro-batches writes some rows */
    BUFFERS
};

struct buffer_use {
    enum buffer_id buffer;
    enum dimension width;
};

#define ROLES(...) ((const enum tensor_role[]){__VA_ARGS__, NO_ROLE})
#define BUFFER_USES(...) ((const struct buffer_use[]){__VA_ARGS__, {NO_BUFFER, DIM_ONE}})
#define MIXER_NORMS ROLE_ATTENTION_NORM, ROLE_ATTENTION_RESULT_NORM, ROLE_ATTENTION_SUM_NORM
#define FFN_NORMS ROLE_FFN_NORM, ROLE_FFN_RESULT_NORM, ROLE_FFN_SUM_NORM

struct layer;

struct sublayer {
    const char *name;              /* enters a model's identity, so it never changes */
    const enum tensor_role *roles; /* those that it uses, if the family has them */
    const struct buffer_use *buffers;
    /* Reads HIDDEN, and fills `output`. The layer then multiplies that by `output_matrix`, if there
     * is one, and adds it to HIDDEN. */
    void (*run)(struct layer layer);
    enum buffer_id output;
    enum tensor_role output_matrix;
    const char *gpu_lacks; /* its name for users, if only the CPU can run it */
};

#endif
