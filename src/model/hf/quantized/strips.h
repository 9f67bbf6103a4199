/* Keeps strips of consecutive rows, for tensors that take as long to give one row as hundreds. A
 * matrix that is stored transposed is such a one, since it needs a read for each column. */
#ifndef QUERN_MODEL_HF_QUANTIZED_STRIPS_H
#define QUERN_MODEL_HF_QUANTIZED_STRIPS_H

#include "model/checkpoint.h"

/* It lives as long as the checkpoint, and serves any number of its tensors. */
struct strip_cache *strips_new(struct checkpoint *checkpoint, quern_error *error);

/* As tensor->read does. Tensors are told apart by their sources. */
bool strips_read(struct strip_cache *cache, const struct tensor *tensor, size_t first, size_t count,
                 uint8_t *rows, quern_error *error);

#endif
