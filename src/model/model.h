/* A loaded model. */
#ifndef QUERN_MODEL_MODEL_H
#define QUERN_MODEL_MODEL_H

#include "backend/backend.h"
#include "base/pool.h"
#include "model/tensors.h"

/* By role; NULL where the model has no such tensor. */
struct weights {
    const struct matrix *matrix[ROLE_COUNT];
    struct rows *vector[ROLE_COUNT], *bias[ROLE_COUNT];
    enum tensor_role stored_role[ROLE_COUNT]; /* of each matrix's tensor */
    float scale;                              /* ROLE_LAYER_SCALE's one value */
};

struct quern_model {
    quern_model_info info;
    struct model_settings settings;
    quern_tokenizer *tokenizer;
    struct pool *pool;
    struct backend *backend;
    struct weights *layers, *shared; /* one array, with the shared ones after the last layer */
    struct rows *slopes;             /* ALiBi's, for each head */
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

#endif
