/* Settling how a model that is about to load will use its memory budget. */
#ifndef QUERN_API_MEMORY_H
#define QUERN_API_MEMORY_H

#include "engine/memory/division.h"

/* Start from {0}, and its request's `bytes` may stay 0. */
struct model_opening {
    struct memory_request request;
    size_t sequences, logit_rows; /* as in struct estimator; 0 for 1 */
    bool embeds;                  /* likewise */
    bool fills_context; /* so a default context is all of the model's, and cannot be cut */
    bool sums_inputs;   /* of each matrix, for an importance matrix */
    bool sees;          /* images are sure to come, so the vision tower counts */
    /* Is told of the division before any weight is read, and may stop the load. */
    bool (*approve)(struct model_opening *opening, quern_error *error);

    /* These are results. With ranks they stay 0. */
    struct memory_division division;
    uint64_t position_bytes; /* in its KV caches */
    bool omits_head;         /* an MTP head, for lack of memory */
};

/* Fills in the opening's results, and tells the reporter if the model will be paged. Fails, with
 * the least budget that works, if nothing fits. */
bool opening_divide_memory(struct model_opening *opening, const struct blueprint *blueprint,
                           const quern_model_options *options, quern_error *error);

#endif
