/* Finds the tensors that a model's config calls for, and checks their shapes. */
#ifndef QUERN_MODEL_WEIGHTS_TENSORS_H
#define QUERN_MODEL_WEIGHTS_TENSORS_H

#include "model/checkpoint.h"
#include "model/config.h"

enum tensor_use { USE_MATRIX, USE_VECTOR, USE_BIAS };

/* What has one role: a whole tensor, or a slice of a fused one. */
struct model_tensor {
    enum tensor_role role, stored_role;
    enum tensor_use use;
    size_t layer;
    size_t first_output, output_step; /* within the stored tensor */
    size_t rows, columns;             /* as loaded; a matrix's rows are those of all its experts */
    const struct weight_type *type;
    bool feeds_experts; /* it is the norm on the input of routed experts */
    bool is_copy;       /* of one that is loaded elsewhere too */
};

struct model_tensors {
    /* Two parallel arrays: the matrices, layer by layer, and then the rest. A slice of a matrix has
     * a view for its source, and a slice of a bias the whole. */
    const struct tensor **sources;
    struct model_tensor *uses;
    size_t count, matrix_count;
    uint64_t bytes, parameters;
    bool is_tied;                     /* the embedding is the output matrix too */
    const struct tensor *ngram_table; /* in none of the above, since it is read on demand */
    struct tensor_part *parts;
};

/* A tensor with no role is an error, unless it is known to be of no use. Free *tensors whatever the
 * result. */
bool model_find_tensors(const struct checkpoint *checkpoint, const struct model_config *config,
                        struct model_tensors *tensors, quern_error *error);
void model_tensors_free(struct model_tensors *tensors);

#endif
