/* Fits an adapter's tensors to a loaded model's matrices, and checks their shapes. */
#ifndef QUERN_MODEL_ADAPTER_LOADER_H
#define QUERN_MODEL_ADAPTER_LOADER_H

#include "model/adapter/updates.h"
#include "model/checkpoint.h"
#include "quern.h"

/* It only reads the model, which another thread may be running. */
struct adapter_updates *updates_load(const struct checkpoint *adapter, const quern_model *model,
                                     quern_error *error);

#endif
