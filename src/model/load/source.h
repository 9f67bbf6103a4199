/* Opens a GGUF file, a Hugging Face folder or a name on the hub as a checkpoint. */
#ifndef QUERN_MODEL_LOAD_SOURCE_H
#define QUERN_MODEL_LOAD_SOURCE_H

#include "model/checkpoint.h"

struct checkpoint_options {
    const char *hub_file;
    bool tokenizer_only; /* only the tokenizer.* keys are needed */
    const quern_reporter *reporter;
};

/* `source` is as for quern_model_open. Reads no weights, but checks that all are there. */
struct checkpoint *checkpoint_open(const char *source, const struct checkpoint_options *options,
                                   quern_error *error);

#endif
