/* Opening a model within a memory budget, for callers that know more of its use than quern.h says.
 */
#ifndef QUERN_API_MODEL_H
#define QUERN_API_MODEL_H

#include "engine/memory/division.h"

/* Start from {0}, and its request's `bytes` may stay 0. */
struct model_opening {
    struct memory_request request;
    size_t sequences, logit_rows; /* as in struct estimator; 0 for 1 */
    bool sums_inputs;             /* of each matrix, for an importance matrix */
    bool sees;                    /* images are sure to come, so the vision tower counts */
    /* Is told of the division before any weight is read, and may stop the load. */
    bool (*approve)(struct model_opening *opening, quern_error *error);

    /* These are results. With ranks they stay 0. */
    struct memory_division division;
    uint64_t position_bytes; /* in its KV caches */
    bool omits_head;         /* an MTP head, for lack of memory */
};

/* As quern_model_open. */
quern_model *model_open(const char *source, const quern_model_options *options,
                        struct model_opening *opening, quern_error *error);

#endif
