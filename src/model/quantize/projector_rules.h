/* The types of a projector's (mmproj's) tensors, as llama.cpp writes and runs them. */
#ifndef QUERN_MODEL_QUANTIZE_PROJECTOR_RULES_H
#define QUERN_MODEL_QUANTIZE_PROJECTOR_RULES_H

#include "model/checkpoint.h"

/* The type of a tensor that must not follow a recipe whose main type is `main`; or else NULL. */
const struct weight_type *projector_fixed_type(const struct checkpoint *projector,
                                               const struct tensor *tensor,
                                               const struct weight_type *main);

#endif
