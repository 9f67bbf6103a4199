/* A LoRA adapter as a checkpoint to write, which llama.cpp can load too. */
#ifndef QUERN_TOOLS_CONVERT_ADAPTER_H
#define QUERN_TOOLS_CONVERT_ADAPTER_H

#include "model/checkpoint.h"

bool is_peft_folder(const char *source);

/* Only the settings of the `base` model are read, and with NULL it is the one that a PEFT folder
 * names. `type` is a float type, or NULL to keep each tensor's own. */
struct checkpoint *adapter_for_writing(const char *source, const char *base, const char *type,
                                       const quern_reporter *reporter, quern_error *error);

#endif
