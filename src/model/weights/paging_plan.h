/* Which of the host's weights stay in memory, when they may take only so many bytes. The first to
 * stay in the file are the embedding tables, then the routed experts, and then other matrices. */
#ifndef QUERN_MODEL_WEIGHTS_PAGING_PLAN_H
#define QUERN_MODEL_WEIGHTS_PAGING_PLAN_H

#include "backend/cpu/paging/sizes.h"
#include "model/placement.h"

struct paging_plan {
    uint64_t whole_bytes; /* with everything resident */
    uint64_t least_bytes; /* the lowest limit that works */
    uint64_t dense_bytes; /* the lowest at which only tables and experts are read */

    bool is_paged;
    /* All that the weights take: the sum of the next three. It is above the limit only if that is
     * below least_bytes. */
    uint64_t bytes;
    uint64_t resident_bytes, cache_bytes, reader_bytes;
    bool has_strips; /* which count among reader_bytes */
    /* What stays in the file. Every pass reads all of streamed_bytes. */
    uint64_t table_bytes, expert_bytes, streamed_bytes;
    /* Of the weights that a generated token multiplies, and of those that it is expected to read
     * from the file if routing is even. Skewed routing reads less. */
    uint64_t token_bytes, token_read_bytes;

    struct paging_sizes sizes;
};

/* `residences` may be NULL, or else gets one for each matrix that the host holds, in order. */
struct paging_plan paging_plan(const struct model_config *config,
                               const struct model_tensors *tensors,
                               const struct placement *placement, uint64_t limit,
                               enum residence *residences);

/* The limit for a model that is given none. Weights that fit what is available stay resident, and
 * others leave room for KV caches and work. */
uint64_t paging_default_limit(uint64_t whole_bytes, uint64_t available);

#endif
