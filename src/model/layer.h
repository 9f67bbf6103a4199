/* What the mathematics of a layer is written in: its weights by role, its activations by buffer,
 * and the back end's operations on them. Rows follow the work from device to device by themselves,
 * and observers are served here. */
#ifndef QUERN_MODEL_LAYER_H
#define QUERN_MODEL_LAYER_H

#include "model/adapter/addends.h"
#include "model/mixers/rope.h"
#include "model/weights/weights.h"

/* The rows that a matrix, or one expert's matrix, is about to multiply. */
struct matrix_input {
    const char *tensor_name;
    size_t layer;
    enum tensor_role role;  /* as the tensor is stored */
    enum tensor_role norm;  /* what the rows have just passed through, if anything */
    size_t expert, experts; /* 0 and 1 for a plain matrix */
    const float *rows;
    size_t row_count, columns;
};

typedef void input_observer(void *user, const struct matrix_input *input);

/* A context's memory on one device. */
struct device_context {
    const struct device_weights *weights;
    struct backend *backend;                /* NULL if the model has nothing on this device */
    struct kv_cache *caches[MAX_KV_CACHES]; /* NULL for one that has no layer here */
    struct rows **states;                   /* recurrent states, by number */
    size_t state_count, state_capacity;
    struct rows *journal;    /* of the last step's tentative tokens */
    size_t journal_capacity; /* in tokens */

    struct batch batch;
    struct segment *segments; /* the batch's, with this device's states */
    size_t segment_capacity;
    struct rows *rows[BUFFERS];
    size_t row_capacity;
    bool is_current[BUFFERS]; /* no other device has written the buffer since */
};

/* Some bands of SHORTLIST_ROWS tokens, in ascending order. */
struct shortlist {
    uint32_t *bands;
    size_t count;
};

/* What a pass exchanges with a next-token (MTP) head, or as one. */
struct mtp_exchange {
    const float *given; /* to a head: a hidden row for each token */
    float *wanted;      /* NULL, or where the rows go: all of a model's, or a head's output rows */
    const struct mtp_config *reader; /* of those rows */
    struct shortlist shortlist;      /* the only logits that a head computes, if it has bands */
};

/* A context's forward passes in one process. */
struct forward {
    const struct model_config *config;
    const struct placement *placement;
    struct device_context devices[SIDES];
    struct rope ropes[ROPES];
    const struct ngram_table *ngram_table;

    size_t count;            /* rows still in play */
    size_t first_output_row; /* where this micro-batch's rows go in OUTPUT */
    size_t output_capacity, output_width;
    struct addend_plan addends;
    /* NULL, or for each row NULL or an image's vectors: the one that replaces its token's
     * embedding, and then one to add after each of the first deepstack_layers. */
    const float *const *media_rows;
    size_t deepstack_layers;
    float *row; /* room for two of HIDDEN's */
    struct mtp_exchange mtp;

    quern_layer_observer *observe_layer;
    input_observer *observe_input;
    void *layer_user, *input_user;
    /* A pass counts its calls of linear and head_linear. The inputs of those before
     * first_shown_call go unobserved. If `last_call` is not 0, the pass is only for an observer,
     * and stops once it has shown the input of that call. */
    size_t call, first_shown_call, last_call;
    float *observed;
    size_t observed_capacity;
};

/* The layer in hand, and the device that runs it. Outside the layers, the config is the first's. */
struct layer {
    struct forward *forward;
    struct device_context *device;
    const struct layer_config *config;
};

static inline struct layer layer_on(struct forward *forward, enum side side, size_t index) {
    return (struct layer){forward, &forward->devices[side], &forward->config->layers[index]};
}

static inline const struct model_config *config_of(struct layer layer) {
    return layer.forward->config;
}

static inline bool is_observed(const struct forward *forward) {
    return forward->observe_layer || forward->observe_input;
}

static inline bool has_stopped(const struct forward *forward) {
    return forward->last_call && forward->call >= forward->last_call;
}

static inline enum buffer_id cos_sin_buffer(enum rope_kind rope) {
    return rope == MAIN_ROPE     ? MAIN_COS_SIN
           : rope == WINDOW_ROPE ? WINDOW_COS_SIN
           : rope == INDEX_ROPE  ? INDEX_COS_SIN
                                 : NO_BUFFER;
}

/* The same layer, on the device that has its routed experts. */
struct layer routed_experts(struct layer layer);

/* NULL where the layer has none. */
const struct matrix *matrix_of(struct layer layer, enum tensor_role role);
const struct rows *vector_of(struct layer layer, enum tensor_role role);
struct norm norm_of(struct layer layer, enum tensor_role role);
struct norm bare_norm(struct layer layer);
/* The layer's recurrent state, from one of its floats on. */
struct state_place state_of(struct layer layer, size_t first);

/* A buffer on the layer's device, for an operation that reads it, overwrites it, or does both.
 * NULL for one that the model does not use. */
const struct rows *read_rows(struct layer layer, enum buffer_id buffer);
struct rows *write_rows(struct layer layer, enum buffer_id buffer);
struct rows *update_rows(struct layer layer, enum buffer_id buffer);
/* A device that has the buffer's latest rows; NULL if this pass has not written any. */
struct device_context *device_holding(struct forward *forward, enum buffer_id buffer);

/* out = activation(matrix x input + bias), stored or combined with what is there. Each row's
 * adapter adds to the matrix. One whose matrix the layer lacks is left out. */
struct linear {
    enum tensor_role matrix;
    enum buffer_id out;
    enum combine combine;
    enum activation activation;
    float limit;
    struct shortlist shortlist;
};

/* Multiplies the norm of `in` by up to four matrices. Into EXPERT_HIDDEN, each row goes to the
 * experts that it was routed to. Out of it, by one matrix, a token's results are weighted and
 * summed. */
void linear(struct layer layer, enum buffer_id in, enum tensor_role norm,
            const struct linear *linears, size_t count);

/* These fill in the operation's weights, and its rows where buffers are given. */
void head_linear(struct layer layer, enum buffer_id in, enum tensor_role stack, enum buffer_id out,
                 struct head_linear operation);
void convolve(struct layer layer, enum tensor_role weights, struct causal_conv operation);

void norm_add(struct layer layer, struct norm_add operation);
void scale_rows(struct layer layer, enum buffer_id buffer, float scale);
/* Normalises the first `width` columns in place, or with 0 all. */
void normalize_start(struct layer layer, enum buffer_id buffer, struct norm norm, size_t width);
/* `out` may be `in`. A norm that the layer lacks changes nothing. */
void normalize(struct layer layer, enum buffer_id in, enum tensor_role norm, enum buffer_id out);
/* Shows HIDDEN to the observer of layers, if there is one. */
void show_hidden(struct layer layer, int32_t number);

#endif
