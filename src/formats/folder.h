/* The files of a Hugging Face folder. */
#ifndef QUERN_FORMATS_FOLDER_H
#define QUERN_FORMATS_FOLDER_H

#include "formats/tensor_store.h"

/* Reads safetensors or else PyTorch files, single or as an index lists them. The folder's
 * settings and vocabulary files join the store too, so that it knows them for inputs. A folder with
 * two sets of weights that differ is refused. A shard that holds only a next-token head may be
 * missing. */
bool folder_read_tensors(const char *folder, struct tensor_store *store, quern_error *error);

/* Whether a tensor belongs to a next-token (MTP) head, which a model can do without. `has` tells
 * whether the folder's `names` include one. */
bool folder_is_mtp_tensor(const char *name, bool (*has)(const void *names, const char *name),
                          const void *names);

/* For a folder with no config.json: says what it holds instead. */
void folder_explain_no_model(const char *folder, quern_error *error);

/* What the file of weights, or their index, may be called: in order of preference, and ended by
 * NULL. A pattern counts only if exactly one file matches it. */
extern const char *const folder_weight_patterns[];

#endif
