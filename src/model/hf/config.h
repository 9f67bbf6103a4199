/* config.json, turned once into GGUF's keys by the family that it names. */
#ifndef QUERN_MODEL_HF_CONFIG_H
#define QUERN_MODEL_HF_CONFIG_H

#include "model/hf/reader.h"

bool hf_read_config(const char *path, struct checkpoint *checkpoint, struct hf_config *hf,
                    quern_error *error);

#endif
