/* The files that sentence-transformers adds to a folder. */
#ifndef QUERN_MODEL_HF_MODULES_H
#define QUERN_MODEL_HF_MODULES_H

#include "model/hf/reader.h"

/* Sets the pooling and the longest input, if the folder has a modules.json. */
bool hf_read_modules(const char *folder, struct checkpoint *checkpoint, struct hf_config *hf,
                     quern_error *error);

#endif
