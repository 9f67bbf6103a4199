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
};

#endif
