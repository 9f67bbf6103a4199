/* What torch.save writes: a zip archive of a pickled dict of tensors, and their storages. */
#ifndef QUERN_FORMATS_PYTORCH_PYTORCH_H
#define QUERN_FORMATS_PYTORCH_PYTORCH_H

#include "formats/tensor_store.h"

/* Adds the tensors of one of the store's files. */
bool pytorch_read(struct tensor_store *store, struct store_file *file, quern_error *error);

#endif
