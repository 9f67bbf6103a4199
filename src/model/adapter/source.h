/* Opens an adapter's GGUF file, PEFT folder or name on the hub, with GGUF's keys and tensors. */
#ifndef QUERN_MODEL_ADAPTER_SOURCE_H
#define QUERN_MODEL_ADAPTER_SOURCE_H

#include "model/checkpoint.h"
#include "model/config.h"
#include "quern_adapter.h"

/* `config` is the base model's. */
struct checkpoint *adapter_checkpoint_open(const char *source, const struct model_config *config,
                                           const quern_adapter_options *options,
                                           quern_error *error);

#endif
