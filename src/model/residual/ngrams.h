/* Adds what a token's n-grams recall to the residual streams, as far as it matches each. */
#ifndef QUERN_MODEL_RESIDUAL_NGRAMS_H
#define QUERN_MODEL_RESIDUAL_NGRAMS_H

#include "model/layer.h"

/* Fails if the table cannot be read. */
bool add_ngrams(struct layer layer, quern_error *error);

#endif
