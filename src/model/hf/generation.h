/* A folder's generation_config.json, turned into GGUF's general.sampling keys. */
#ifndef QUERN_MODEL_HF_GENERATION_H
#define QUERN_MODEL_HF_GENERATION_H

#include "formats/metadata.h"

/* Does nothing if the folder has no such file. Warns of settings that have no key. */
bool hf_read_generation(const char *folder, struct metadata *meta, const quern_reporter *reporter,
                        quern_error *error);

#endif
