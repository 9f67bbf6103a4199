/* The last step of opening a model, for callers that load it themselves. */
#ifndef QUERN_API_MODEL_H
#define QUERN_API_MODEL_H

#include "model/checkpoint.h"
#include "quern.h"

/* Gives the model its projector and frees the checkpoint. `model` is NULL if loading failed, and
 * is freed if this fails. */
quern_model *model_finish_opening(quern_model *model, struct checkpoint *checkpoint,
                                  const char *source, const quern_model_options *options,
                                  quern_error *error);

#endif
