/* A site is a place in the forward pass where some matrices multiply one input. Sites are found by
 * watching a pass, so calibration knows nothing of a family's layers. */
#ifndef QUERN_TOOLS_CALIBRATION_SITES_H
#define QUERN_TOOLS_CALIBRATION_SITES_H

#include "tools/calibration/hessian.h"
#include "tools/calibration/stage.h"

struct site {
    size_t call; /* as struct forward counts them */
    size_t layer;
    enum tensor_role role;                     /* of its first tensor */
    enum tensor_role norm;                     /* that makes its input, if any */
    size_t tensors[MAX_MATMULS], tensor_count; /* indices in the checkpoint */
    /* If not 0, its one matrix's result is multiplied by this and added to the residual stream. */
    float residual_scale;
    bool is_tied;             /* its matrix is the embedding too */
    size_t matrices;          /* each expert or head has an input of its own; or else 1 */
    struct hessian *hessians; /* for each of those */
};

/* In the order of the pass. A tensor is in its first site only. */
struct site_list {
    struct site *sites;
    size_t count, capacity;
};

/* Free the list whatever the result. */
bool sites_find(struct stage *stage, struct site_list *list, quern_error *error);
/* NULL if the tensor is in none. */
const struct site *site_of(const struct site_list *list, size_t tensor);
/* As hessian_factor, for one of a site's matrices. */
bool site_factor(const struct site *site, size_t matrix, struct pool *pool,
                 struct column_grouping grouping, struct factored_hessian *factored,
                 quern_error *error);
void site_forget_inputs(const struct site *site);
void site_list_free(struct site_list *list);

#endif
