/* Opens a GGUF file, a Hugging Face folder or a name on the hub as a checkpoint. */
#ifndef QUERN_MODEL_LOAD_SOURCE_H
#define QUERN_MODEL_LOAD_SOURCE_H

#include "hub/request.h"
#include "model/checkpoint.h"

struct checkpoint_options {
    const char *hub_file;
    const char *const *overrides; /* as in quern_model_options */
    size_t override_count;
    bool tokenizer_only;  /* only the tokenizer.* keys are needed */
    bool wants_projector; /* a GGUF file on the hub brings its mmproj file */
    bool wants_mtp;       /* and its MTP head's file, unless it has a head of its own */
    /* For a source that lacks weights. The checkpoint's tensors then have their shapes and types,
     * and stand-ins for their values. */
    struct hub_preview *preview;
    const quern_reporter *reporter;
};

/* `source` is as for quern_model_open. Reads no weights, but checks that all are there. */
struct checkpoint *checkpoint_open(const char *source, const struct checkpoint_options *options,
                                   quern_error *error);
/* A GGUF file, whose path is never taken for a name on the hub. */
struct checkpoint *checkpoint_open_file(const char *path, quern_error *error);
/* Downloads a source of drafts if need be, and tells whether it is an MTP head and not a model.
 * Returns its path, for the caller to free. */
char *source_locate_drafter(const char *source, const quern_reporter *reporter, bool *is_head,
                            quern_error *error);
/* True of a hub name, a config.json, and a folder that has a config.json but no weights. */
bool source_lacks_weights(const char *source, bool *lacks, quern_error *error);

#endif
