/* A Hugging Face folder's vision tower, presented as a projector (mmproj) file. */
#ifndef QUERN_MODEL_VISION_HF_IMPORT_H
#define QUERN_MODEL_VISION_HF_IMPORT_H

#include "model/checkpoint.h"
#include "quern.h"

/* Reads no weights, and leaves it to vision_config_read to check that they fit the keys. */
struct checkpoint *hf_open_tower(const char *folder, quern_error *error);
/* Whether its config.json describes a tower of a family that is supported. `error` says why not. */
bool hf_has_tower(const char *folder, quern_error *error);

#endif
