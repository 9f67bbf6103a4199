/* A file keeps the scales of the tensor X.weight in a tensor of their own, X.scale. */
#ifndef QUERN_FORMATS_GGUF_SCALES_H
#define QUERN_FORMATS_GGUF_SCALES_H

#include "formats/gguf/gguf.h"

/* Whether llama.cpp looks for the scales of the weight of this name. */
bool gguf_can_scale(const char *name);

/* Adds a tensor for each weight's scales. What it allocates goes to `memory`. */
bool gguf_list_scales(struct gguf_contents *contents, struct tensor_store *memory,
                      quern_error *error);

/* The reverse: moves such tensors into their weights, but for those whose names end in `spared`,
 * which may be NULL. It also drops the scales of activations and of the KV cache, which are for
 * hardware that rounds those to FP8 or FP4. */
bool gguf_attach_scales(struct tensor *tensors, size_t *count, const char *spared,
                        struct tensor_store *memory, quern_error *error);

#endif
