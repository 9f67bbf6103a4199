/* The forward pass. */
#ifndef QUERN_MODEL_FORWARD_H
#define QUERN_MODEL_FORWARD_H

#include "model/rope.h"

/* The rows that a matrix, or one expert's matrix, is about to multiply. */
struct matrix_input {
    const char *tensor_name;
    size_t expert, experts; /* 0 and 1 for a plain matrix */
    const float *rows;
    size_t row_count, columns;
};

typedef void input_observer(void *user, const struct matrix_input *input);

/* Each has a row for each token, but for CHOSEN, which has one for each choice of an expert. */
enum activations {
    HIDDEN,
    NORMED, /* for observers */
    RESULT, /* of a part of a layer, before it joins HIDDEN */
    QUERIES,
    KEYS,
    VALUES,
    ATTENDED,
    GATED,
    ROUTER_LOGITS,
    SHARED_EXPERT_GATES,
    CHOSEN,
    EXPERTS_SUM,
    LAYER_INPUTS,
    PROJECTED_INPUTS,
    LAYER_INPUT,
    FULL_ROTATIONS,
    WINDOW_ROTATIONS,
    ACTIVATION_BUFFERS,
    /* A delta net uses attention's. */
    DELTA_QKV = QUERIES,
    DELTA_ALPHAS = KEYS,
    DELTA_BETAS = VALUES,
    DELTA_GATES = GATED
};

/* What passes on one back end need besides the weights.
 * Set what comes before the gap, and zero the rest. */
struct forward {
    const quern_model *model;
    const struct part *part;
    struct forward *host; /* runs the routed experts that the part lacks */
    struct kv_cache *caches[CACHE_KINDS];
    struct rope ropes[CACHE_KINDS];
    quern_layer_observer *observe_layer;
    input_observer *observe_input;
    void *layer_user, *input_user;

    const struct batch *batch;
    size_t count;    /* rows still in play */
    size_t capacity; /* of the activations */
    struct rows *rows[ACTIVATION_BUFFERS];
    float *observed;
};

/* The activations of one token, in bytes. */
size_t forward_token_bytes(const struct model_config *settings);
void forward_release(struct forward *forward);

enum forward_result { RESULT_LOGITS, RESULT_STATES, RESULT_SCORES };

size_t forward_result_width(const struct model_config *settings, enum forward_result result);

/* A pass is forward_begin on each back end, forward_embed, every layer in order, and forward_end,
 * which writes the results of the output rows from `first_row` on. A batch with no segments goes
 * straight to forward_end. */
bool forward_begin(struct forward *forward, const struct batch *batch, quern_error *error);
void forward_embed(struct forward *forward);
void forward_layers(struct forward *forward, size_t first, size_t end);
void forward_end(struct forward *forward, enum forward_result result, struct rows *out,
                 size_t first_row);

/* Copies the rows in play from one back end to another. */
void forward_hand_over(const struct forward *from, struct forward *to, enum activations which);

#endif
