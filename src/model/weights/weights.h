/* The weights of a model that one back end holds. */
#ifndef QUERN_MODEL_WEIGHTS_WEIGHTS_H
#define QUERN_MODEL_WEIGHTS_WEIGHTS_H

#include "model/placement.h"

/* By role; NULL where the device has no such tensor. */
struct weights {
    const struct matrix *matrix[ROLE_COUNT];
    struct rows *vector[ROLE_COUNT], *bias[ROLE_COUNT];
    enum tensor_role stored_role[ROLE_COUNT]; /* of each matrix's tensor */
    uint64_t extras[ROLE_COUNT];              /* each matrix's extras_digest */
    struct rows *balance;                     /* see key_balance.h */
    float scale;                              /* ROLE_LAYER_SCALE's one value */
};

struct device_weights {
    struct backend *backend;         /* NULL if it holds nothing */
    struct slots slots[SLOT_KINDS];  /* those of its layers */
    struct weights *layers, *shared; /* one array, with the shared ones after the last layer */
    struct rows *slopes;             /* ALiBi's, for each head */
    struct model_tensor *tensors;
    size_t tensor_count;
};

static inline struct weights *weights_for(const struct device_weights *device, size_t layer,
                                          enum tensor_role role) {
    return role_is_per_layer(role) ? &device->layers[layer] : device->shared;
}

/* Of a matrix's scales and rotation, which its blocks do not show. It is 0 if there are none. */
uint64_t extras_digest(const struct tensor *matrix);

/* Set the back end first. The weights own it. */
bool weights_load(struct device_weights *device, const struct model_config *config,
                  const struct model_tensors *all, const struct placement *placement,
                  enum side side, const quern_reporter *reporter, quern_error *error);
void weights_release(struct device_weights *device);

#endif
