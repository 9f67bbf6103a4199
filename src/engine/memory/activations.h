/* The buffers of a forward pass, each as wide as the layers that use it declare. */
#ifndef QUERN_ENGINE_MEMORY_ACTIVATIONS_H
#define QUERN_ENGINE_MEMORY_ACTIVATIONS_H

#include "model/layer.h"

/* The memory that one token's activations touch, in bytes. */
size_t activation_bytes(const struct model_config *config);
/* Makes room on a device for forward->count tokens. */
bool activations_reserve(struct forward *forward, struct device_context *device,
                         quern_error *error);
/* Frees the buffers, but for the results. */
void activations_release(struct forward *forward);

#endif
