/* Makes a folder's quantized weights look like plain ones, before a family's table maps them. */
#ifndef QUERN_MODEL_HF_QUANTIZED_JOIN_H
#define QUERN_MODEL_HF_QUANTIZED_JOIN_H

#include "model/checkpoint.h"
#include "model/hf/quantized/scheme.h"

/* Replaces the arrays of each quantized weight in the checkpoint's storage by one tensor, under the
 * name that the weight had before. Its type is one that holds its values, which may be F32. Scales
 * of activations are dropped, since Quern rounds those in its own way. */
bool quantized_join(struct checkpoint *checkpoint, const struct quant_scheme *scheme,
                    quern_error *error);

#endif
