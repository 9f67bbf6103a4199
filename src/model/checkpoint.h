/* A model's keys and tensors under GGUF's names, whatever they were stored as. Loading,
 * converting and quantizing all start here. */
#ifndef QUERN_MODEL_CHECKPOINT_H
#define QUERN_MODEL_CHECKPOINT_H

#include "formats/gguf/gguf.h"

#include <stdatomic.h>

/* True in a file whose channels calibration has rescaled. It computes what its source does, but its
 * weights no longer match a LoRA adapter's. */
#define RESCALED_KEY "quantize.calibration.rescaled"

struct checkpoint {
    struct metadata meta;
    struct tensor *tensors;
    size_t tensor_count;
    struct tensor_store *storage;
    const char *projector_path; /* its folder, or the mmproj file from its repository; or NULL */
    const char *mtp_path;       /* the next-token head's file from its repository, or NULL */
    atomic_size_t keepers;      /* beside the one that made it */
    bool is_folder;             /* it has a Hugging Face folder's tensors */
    bool is_random;             /* made from a config.json alone, and so with no tokenizer */
};

struct checkpoint *checkpoint_new(quern_error *error); /* an empty one */
/* Keeps it and its files open until one more call of checkpoint_free. */
struct checkpoint *checkpoint_keep(const struct checkpoint *checkpoint);
void checkpoint_free(struct checkpoint *checkpoint);
const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name);
/* How many numbers its tensors hold. */
uint64_t checkpoint_values(const struct checkpoint *checkpoint);
/* Whether it is a projector (mmproj), and so not a model. */
bool checkpoint_is_projector(const struct checkpoint *checkpoint);
/* The key "ARCHITECTURE.NAME", or NULL. */
const struct meta_entry *checkpoint_setting(const struct checkpoint *checkpoint, const char *name);

/* Zeroed memory that lives as long as the checkpoint, for views of its tensors. */
void *checkpoint_alloc(struct checkpoint *checkpoint, size_t size, quern_error *error);

/* As gguf_write, but never over a file that the checkpoint reads. */
bool checkpoint_write(const struct checkpoint *checkpoint, const char *path,
                      const struct gguf_write_options *options, quern_error *error);

#endif
