/* Safetensors files: a JSON table of arrays, then their bytes. */
#ifndef QUERN_FORMATS_SAFETENSORS_H
#define QUERN_FORMATS_SAFETENSORS_H

#include "formats/tensor_store.h"

/* Adds the tensors of one of the store's files. */
bool safetensors_read(struct tensor_store *store, struct store_file *file, quern_error *error);

#endif
