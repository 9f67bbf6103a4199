/* Opening a model within a memory budget, for callers that know more of its use than quern.h says.
 */
#ifndef QUERN_API_MODEL_H
#define QUERN_API_MODEL_H

#include "api/memory.h"

/* As quern_model_open. */
quern_model *model_open(const char *source, const quern_model_options *options,
                        struct model_opening *opening, quern_error *error);

#endif
