/* A LoRA adapter's update of one matrix, B x A, in the layout that the CPU multiplies. */
#ifndef QUERN_BACKEND_CPU_LORA_LOW_RANK_H
#define QUERN_BACKEND_CPU_LORA_LOW_RANK_H

#include "backend/backend.h"

/* Panels of 16 outputs, as [matrix][panel][input][16], in the narrowest float type that is exact.
 */
struct low_rank_factor {
    const struct weight_type *type;
    size_t inputs, outputs; /* the second is padded with zeros */
    uint8_t *panels;
    size_t bytes;
};

struct low_rank {
    struct low_rank_factor a, b;
    float scale;
};

/* Either tensor may stack a matrix for each expert. For an embedding, `a` has a row for each token.
 * This needs no back end, and so is safe while one runs. */
struct low_rank *low_rank_new(const struct tensor *a, const struct tensor *b, bool is_embedding,
                              float scale, quern_error *error);
void low_rank_free(struct low_rank *update);

#endif
