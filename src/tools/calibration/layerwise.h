/* Quantizes a model's matrices in the order of the forward pass. Each is fitted to the inputs that
 * the quantized model so far gives it, and to the outputs that the float model has. */
#ifndef QUERN_TOOLS_CALIBRATION_LAYERWISE_H
#define QUERN_TOOLS_CALIBRATION_LAYERWISE_H

#include "tools/calibration/journal.h"
#include "tools/calibration/stage.h"

/* The checkpoint has had its recipe, and `floats` is a snapshot from before that. Its quantized
 * matrices that the text reaches then read from the journal. The rest stay as they are. */
bool quantize_layerwise(const struct calibration *calibration, const struct tensor *floats,
                        const struct journal *journal, quern_error *error);

#endif
