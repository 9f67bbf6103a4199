/* A model with the shapes of a config.json and random weights, to time where there is no model. */
#ifndef QUERN_MODEL_LOAD_RANDOM_WEIGHTS_H
#define QUERN_MODEL_LOAD_RANDOM_WEIGHTS_H

#include "quern.h"

/* Its matrices are F16, or of the options' recipe. It has no tokenizer and no biases. */
quern_model *random_model_open(const char *config_path, const quern_model_options *options,
                               quern_error *error);

#endif
