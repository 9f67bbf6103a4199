/* Joins a folder's tables of n-gram embeddings, and their shards, into GGUF's one. */
#ifndef QUERN_MODEL_HF_NGRAM_TENSORS_H
#define QUERN_MODEL_HF_NGRAM_TENSORS_H

#include "model/hf/names.h"

/* Also checks the hash's constants against any that the folder stores. */
bool hf_join_ngram_table(struct checkpoint *checkpoint, const struct stored_names *names,
                         const struct model_config *config, struct tensor *table,
                         quern_error *error);

#endif
