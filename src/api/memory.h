/* Settling how a model that is about to load will use its memory budget. */
#ifndef QUERN_API_MEMORY_H
#define QUERN_API_MEMORY_H

#include "api/model.h"

/* Fills in the opening's results, and tells the reporter if the model will be paged. Fails, with
 * the least budget that works, if nothing fits. */
bool opening_divide_memory(struct model_opening *opening, const struct blueprint *blueprint,
                           const quern_model_options *options, quern_error *error);

#endif
