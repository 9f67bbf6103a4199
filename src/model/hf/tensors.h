/* A Hugging Face checkpoint's tensors, mapped through its family's table. */
#ifndef QUERN_MODEL_HF_TENSORS_H
#define QUERN_MODEL_HF_TENSORS_H

#include "model/hf/reader.h"

/* Fills the checkpoint's list from its storage, and checks every shape. Vectors become F32. */
bool hf_map_tensors(struct checkpoint *checkpoint, const struct hf_config *hf,
                    const quern_reporter *reporter, quern_error *error);

#endif
