/* Finds the projector (mmproj) that goes with a model. */
#ifndef QUERN_MODEL_VISION_SOURCE_H
#define QUERN_MODEL_VISION_SOURCE_H

#include "model/checkpoint.h"
#include "quern.h"

/* The options' mmproj, or else the tower in the source's folder, or the projector beside it on the
 * hub. NULL if there is none, and `error` then tells the user how to get one. */
struct checkpoint *projector_open(const char *source, const quern_tokenizer *tokenizer,
                                  const quern_model_options *options, quern_error *error);

#endif
