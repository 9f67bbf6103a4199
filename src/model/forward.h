/* The forward pass. */
#ifndef QUERN_MODEL_FORWARD_H
#define QUERN_MODEL_FORWARD_H

#include "model/rope.h"

/* Sees the rows that a matrix is about to multiply. */
typedef void input_observer(void *user, const char *tensor_name, const float *rows,
                            size_t row_count, size_t columns);

enum activation { HIDDEN, NORMED, QUERIES, KEYS, VALUES, ATTENDED, GATED, ROTATIONS, ACTIVATIONS };

/* What passes need besides the weights. Set the model, cache and rope, and zero the rest. */
struct forward {
    const quern_model *model;
    struct cache *cache;
    struct rope rope;
    quern_layer_observer *observe_layer;
    input_observer *observe_input;
    void *layer_user, *input_user;

    const struct batch *batch;
    size_t count;    /* rows still in play */
    size_t capacity; /* of the activations */
    struct rows *rows[ACTIVATIONS];
    float *observed;
};

/* The activations of one token, in bytes. */
size_t forward_token_bytes(const struct model_settings *settings);
void forward_release(struct forward *forward);

/* A pass is forward_begin, every layer in order, and forward_logits. The first embeds the batch's
 * tokens, and the last writes its output rows from `first_row` on. */
bool forward_begin(struct forward *forward, const struct batch *batch, quern_error *error);
void forward_layers(struct forward *forward, size_t first, size_t end);
void forward_logits(struct forward *forward, struct rows *logits, size_t first_row);

#endif
