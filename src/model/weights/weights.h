/* The weights of a model that one back end holds. */
#ifndef QUERN_MODEL_WEIGHTS_WEIGHTS_H
#define QUERN_MODEL_WEIGHTS_WEIGHTS_H

#include "backend/cpu/paging/sizes.h"
#include "model/placement.h"

/* By role; NULL where the device has no such tensor. */
struct weights {
    const struct matrix *matrix[ROLE_COUNT];
    const struct tensor *in_file[ROLE_COUNT]; /* for a matrix that is paged */
    struct rows *vector[ROLE_COUNT], *bias[ROLE_COUNT];
    enum tensor_role stored_role[ROLE_COUNT]; /* of each matrix's tensor */
    uint64_t extras[ROLE_COUNT];              /* each matrix's extras_digest */
    struct rows *balance;                     /* see key_balance.h */
    float scale;                              /* ROLE_LAYER_SCALE's one value */
};

/* What the host needs to read weights on demand. */
struct weights_paging {
    struct checkpoint *checkpoint; /* kept open; NULL if all are resident */
    enum residence *residences;    /* of each matrix that it holds */
    struct tensor_part *parts;
    struct paging_sizes sizes;
};

struct device_weights {
    struct backend *backend;         /* NULL if it holds nothing */
    struct slots slots[SLOT_KINDS];  /* those of its layers */
    struct weights *layers, *shared; /* one array, with the shared ones after the last layer */
    struct rows *slopes;             /* ALiBi's, for each head */
    struct model_tensor *tensors;
    size_t tensor_count;
    struct weights_paging paging;
};

static inline struct weights *weights_for(const struct device_weights *device, size_t layer,
                                          enum tensor_role role) {
    return role_is_per_layer(role) ? &device->layers[layer] : device->shared;
}

/* Of a matrix's scales and rotation, which its blocks do not show. It is 0 if there are none. */
uint64_t extras_digest(const struct tensor *matrix);

/* Makes weights_load leave some matrices in the file. The weights own `residences`, whatever the
 * result. */
bool weights_page(struct device_weights *host, const struct checkpoint *checkpoint,
                  enum residence *residences, struct paging_sizes sizes, quern_error *error);
/* Set the back end first. The weights own it. */
bool weights_load(struct device_weights *device, const struct model_config *config,
                  const struct model_tensors *all, const struct placement *placement,
                  enum side side, const quern_reporter *reporter, quern_error *error);
void weights_release(struct device_weights *device);

/* Reads some of a matrix's rows in its type's blocks, wherever it is. Safe from many threads. */
bool weights_read_rows(const struct device_weights *device, const struct weights *weights,
                       enum tensor_role role, size_t first, size_t count, size_t row_bytes,
                       uint8_t *blocks, quern_error *error);

#endif
