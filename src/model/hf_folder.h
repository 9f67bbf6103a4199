/* A Hugging Face folder, presented under GGUF's keys and names. */
#ifndef QUERN_MODEL_HF_FOLDER_H
#define QUERN_MODEL_HF_FOLDER_H

#include "model/checkpoint.h"

bool hf_read_folder(struct checkpoint *checkpoint, const char *folder,
                    const struct checkpoint_options *options, quern_error *error);

#endif
