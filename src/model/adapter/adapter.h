/* An adapter is a list of LoRA files' weights, each with a scale. */
#ifndef QUERN_MODEL_ADAPTER_ADAPTER_H
#define QUERN_MODEL_ADAPTER_ADAPTER_H

#include "model/adapter/updates.h"
#include "quern_adapter.h"

struct adapter_part {
    struct adapter_updates *updates;
    float scale; /* never 0 */
};

struct quern_adapter {
    atomic_size_t keepers;    /* beside the one that made it */
    const quern_model *model; /* only to compare; NULL if it has no parts */
    quern_adapter_info info;
    uint64_t salt; /* of the parts' values and scales; 0 only if it has no parts */
    size_t count;
    struct adapter_part parts[]; /* in an order that follows from their contents */
};

/* Takes over the updates, even if it fails. */
quern_adapter *adapter_of(struct adapter_updates *updates, const quern_model *model,
                          quern_error *error);

/* These three accept NULL, which is no adapter. */

/* Keeps it until one more call of quern_adapter_free. */
quern_adapter *adapter_keep(const quern_adapter *adapter);
/* Fails if it was opened for another model. */
bool adapter_serves(const quern_adapter *adapter, const quern_model *model, quern_error *error);

static inline uint64_t adapter_salt(const quern_adapter *adapter) {
    return adapter ? adapter->salt : 0;
}

#endif
