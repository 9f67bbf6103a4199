/* A loaded model. */
#ifndef QUERN_MODEL_MODEL_H
#define QUERN_MODEL_MODEL_H

#include "backend/backend.h"
#include "base/pool.h"
#include "model/settings.h"

/* By role; NULL where the model has no such tensor. */
struct weights {
    const struct matrix *matrix[ROLE_COUNT];
    struct rows *vector[ROLE_COUNT];
};

struct model_tensor {
    enum tensor_role role;
    size_t layer, rows, columns;
    const struct weight_type *type;
};

struct quern_model {
    quern_model_info info;
    struct model_settings settings;
    quern_tokenizer *tokenizer;
    struct pool *pool;
    struct backend *backend;
    struct weights *layers, *shared; /* one array, with the shared ones after the last layer */
    struct model_tensor *tensors;
    size_t tensor_count;
    char *name;
};

static inline struct weights *model_weights(const quern_model *model, size_t layer,
                                            enum tensor_role role) {
    return role < FIRST_LAYER_ROLE ? model->shared : &model->layers[layer];
}

/* The checkpoint that `source` and the options describe, quantized if they say so. */
struct checkpoint *model_open_checkpoint(const char *source, const quern_model_options *options,
                                         quern_error *error);
quern_model *model_load(const struct checkpoint *checkpoint, const quern_model_options *options,
                        quern_error *error);
void model_free(quern_model *model);

/* The tensors that a model uses, with their shapes checked. */
struct model_tensors {
    /* Two parallel arrays: the matrices, in the order that a token reads them, and then vectors. */
    const struct tensor **sources;
    struct model_tensor *uses;
    size_t count, matrix_count;
    uint64_t bytes, parameters;
};

bool model_find_tensors(const struct checkpoint *checkpoint, const struct model_settings *settings,
                        struct model_tensors *tensors, quern_error *error);
void model_tensors_free(struct model_tensors *tensors);

#endif
