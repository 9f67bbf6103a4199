/* Finds the projector (mmproj) that goes with a model. */
#ifndef QUERN_MODEL_VISION_SOURCE_H
#define QUERN_MODEL_VISION_SOURCE_H

#include "model/checkpoint.h"
#include "quern.h"

/* Opens `path`, a GGUF file or a folder, or if that is NULL the projector that came with the text
 * model. NULL if there is none, and `error` then tells the user how to get one. The tokenizer
 * may be NULL if only sizes are wanted. */
struct checkpoint *projector_open(const char *path, const struct checkpoint *text,
                                  const quern_tokenizer *tokenizer, quern_error *error);

/* What that projector's tower takes once it is loaded; 0, with the cause, if it cannot be read. */
uint64_t projector_tower_bytes(const char *path, const struct checkpoint *text, quern_error *error);

#endif
