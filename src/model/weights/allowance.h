/* What a memory budget leaves to a model's contexts. */
#ifndef QUERN_MODEL_WEIGHTS_ALLOWANCE_H
#define QUERN_MODEL_WEIGHTS_ALLOWANCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All 0 if nothing bounds them. */
struct allowance {
    size_t context, micro_batch; /* for a context that asks for none */
    uint64_t job_bytes;          /* for sequences, their logits and samplers, and images */

    /* The cache of experts has what the contexts leave of `shared_bytes`, if that is not 0. */
    struct loan {
        uint64_t shared_bytes, least_cache_bytes, cache_bytes;
        bool covers_sequences;                    /* and their images, as well as batches */
        uint64_t activation_bytes, scratch_bytes; /* for each token of a batch */
        size_t most_rows;                         /* in any batch so far */
        uint64_t borrowed_bytes;                  /* by all the contexts */
    } loan;
};

#endif
