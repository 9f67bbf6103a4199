/* Which device a model's options ask for, and how many layers go to it. */
#ifndef QUERN_MODEL_LOAD_OFFLOAD_H
#define QUERN_MODEL_LOAD_OFFLOAD_H

#include "backend/plugin.h"
#include "model/placement.h"

/* Leaves the device with no vendor, and the reason in the error, if there is none. Fails only if
 * there are some, but not the one that the options name. */
bool offload_find_device(const quern_model_options *options, struct device *device,
                         quern_error *error);

struct placement offload_place(const struct model_config *config,
                               const struct model_tensors *tensors,
                               const quern_model_options *options, struct layer_range range,
                               const struct device *device);

#endif
