/* One adapter file's updates, by the matrices that they change. */
#ifndef QUERN_MODEL_ADAPTER_UPDATES_H
#define QUERN_MODEL_ADAPTER_UPDATES_H

#include "backend/cpu/lora/low_rank.h"
#include "model/roles.h"

#include <stdatomic.h>

struct adapter_updates {
    atomic_size_t keepers;     /* beside the one that made it */
    struct low_rank **by_role; /* [layer][role]; NULL for a matrix that is left as it is */
    size_t layer_count;
    size_t max_ranks, max_columns; /* the outputs and inputs of any A, but an embedding's inputs */
    uint64_t bytes, digest;
    char *task_name, *prompt_prefix;
};

static inline struct low_rank **update_at(const struct adapter_updates *updates, size_t layer,
                                          enum tensor_role role) {
    return &updates->by_role[(role_is_per_layer(role) ? layer : 0) * ROLE_COUNT + role];
}

void updates_free(struct adapter_updates *updates);

#endif
