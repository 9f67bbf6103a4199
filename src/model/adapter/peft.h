/* Reads a PEFT folder as the adapter that a GGUF file would hold. */
#ifndef QUERN_MODEL_ADAPTER_PEFT_H
#define QUERN_MODEL_ADAPTER_PEFT_H

#include "model/checkpoint.h"
#include "model/config.h"

#define PEFT_CONFIG "adapter_config.json"
#define PEFT_WEIGHTS "adapter_model.safetensors"
#define PEFT_OLDER_WEIGHTS "adapter_model.bin"

/* Fills an empty checkpoint. The pairs are F32, with their rows and columns in the order of the
 * base model's GGUF form. A scale that GGUF cannot express, such as rsLoRA's, goes into B. */
bool peft_read(struct checkpoint *checkpoint, const char *folder, const struct model_config *config,
               const quern_reporter *reporter, quern_error *error);

#endif
