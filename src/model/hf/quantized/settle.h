/* What is left to do for quantized weights while and after a family's table maps them. */
#ifndef QUERN_MODEL_HF_QUANTIZED_SETTLE_H
#define QUERN_MODEL_HF_QUANTIZED_SETTLE_H

#include "model/checkpoint.h"

/* Gives a stack of experts the scale of each, if any has one. */
bool quantized_stack_scales(struct checkpoint *checkpoint, struct tensor *stack,
                            const struct tensor *const *experts, quern_error *error);

/* Rounds to Q8_0 each quantized weight that a GGUF file cannot hold as it is. A recipe that asks
 * for another type still starts from the exact values. */
bool quantized_settle(struct checkpoint *checkpoint, quern_error *error);

#endif
