/* What the scheduler needs of a sampler beyond quern.h. */
#ifndef QUERN_ENGINE_SAMPLER_H
#define QUERN_ENGINE_SAMPLER_H

#include "quern.h"

/* While the history is shorter than `length`, a token that ends a reply is picked only if no other
 * is allowed. */
bool sampler_set_min_length(quern_sampler *sampler, const quern_tokenizer *tokenizer, size_t length,
                            quern_error *error);

#endif
