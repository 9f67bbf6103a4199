/* The weights of a model that one back end holds. */
#ifndef QUERN_MODEL_WEIGHTS_H
#define QUERN_MODEL_WEIGHTS_H

#include "model/placement.h"

/* By role; NULL where the part has no such tensor. */
struct weights {
    const struct matrix *matrix[ROLE_COUNT];
    struct rows *vector[ROLE_COUNT], *bias[ROLE_COUNT];
    enum tensor_role stored_role[ROLE_COUNT]; /* of each matrix's tensor */
    float scale;                              /* ROLE_LAYER_SCALE's one value */
};

struct part {
    struct backend *backend;         /* NULL if it holds nothing */
    struct slots slots[MIXERS];      /* those of its layers */
    struct weights *layers, *shared; /* one array, with the shared ones after the last layer */
    struct rows *slopes;             /* ALiBi's, for each head */
    struct model_tensor *tensors;
    size_t tensor_count;
};

static inline struct weights *part_weights(const struct part *part, size_t layer,
                                           enum tensor_role role) {
    return role < FIRST_LAYER_ROLE ? part->shared : &part->layers[layer];
}

/* Set the back end first. The part owns it. */
bool part_load(struct part *part, const struct model_config *settings,
               const struct model_tensors *all, const struct placement *placement, enum side side,
               const quern_reporter *reporter, quern_error *error);
void part_release(struct part *part);

#endif
