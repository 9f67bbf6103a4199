/* An integer key has one scale, so a few large channels would leave the others few bits. Where a
 * layer's weights make such channels, they are shrunk in its keys, and enlarged as much in its
 * queries. The factors are powers of two, and change no score. */
#ifndef QUERN_MODEL_LOAD_KEY_BALANCE_H
#define QUERN_MODEL_LOAD_KEY_BALANCE_H

#include "base/pool.h"
#include "model/weights/weights.h"

/* Sets `balance` in each layer's weights that need it. Saved states depend on the result, so
 * changing it means a new version of their format. */
bool balance_keys(struct device_weights *device, const struct model_config *config,
                  const struct model_tensors *tensors, struct pool *pool, quern_error *error);

#endif
