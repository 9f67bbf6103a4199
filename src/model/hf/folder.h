/* A Hugging Face folder, presented under GGUF's keys and names. */
#ifndef QUERN_MODEL_HF_FOLDER_H
#define QUERN_MODEL_HF_FOLDER_H

#include "model/checkpoint.h"

bool hf_read_folder(struct checkpoint *checkpoint, const char *folder,
                    const quern_reporter *reporter, quern_error *error);
/* Only the keys that follow from its settings. */
bool hf_read_keys(struct checkpoint *checkpoint, const char *folder, quern_error *error);
/* Fails if the folder's settings alone show that hf_read_folder would. */
bool hf_check_settings(const char *folder, quern_error *error);
/* Sets general.name to the folder's name or, in the hub's cache, to REPO from
 * models--OWNER--REPO/snapshots/COMMIT. */
bool hf_put_name(struct metadata *meta, const char *folder, quern_error *error);

#endif
