/* The back end's operations in terms of a layer's roles, with observers served. */
#ifndef QUERN_MODEL_OPERATIONS_H
#define QUERN_MODEL_OPERATIONS_H

#include "model/forward.h"

/* The layer in hand. Outside the layers its index is 0. */
struct layer {
    struct forward *forward;
    size_t index;
};

/* One matrix of a product. One that the layer lacks is left out. */
struct output { /* NOLINT(clang-analyzer-optin.performance.Padding): the optional parts go last */
    enum tensor_role matrix;
    struct rows *rows;
    enum combine combine;
    enum activation activation;
    float limit;
    size_t first_row;
};

static inline bool is_observed(const struct forward *forward) {
    return forward->observe_layer || forward->observe_input;
}

/* NULL where the layer has none. */
const struct matrix *matrix_of(struct layer layer, enum tensor_role role);
const struct rows *vector_of(struct layer layer, enum tensor_role role);
struct norm norm_of(struct layer layer, enum tensor_role role);

void linear(struct layer layer, enum activations in, enum tensor_role norm,
            const struct output *outputs, size_t count);
void linear_to_experts(struct layer layer, enum tensor_role norm, const struct output *outputs,
                       size_t count);
void linear_from_experts(struct layer layer, const struct output *output);

void norm_add(struct layer layer, struct norm_add norm_add);
/* Does nothing if the layer has no such norm. */
void normalize(struct layer layer, enum activations rows, enum tensor_role norm);
/* Drops the rows whose result is not wanted. */
void keep_output_rows(struct forward *forward, enum activations rows);
void show_hidden(const struct forward *forward, int32_t layer);

#endif
