/* Rescales channels so that they quantize better. A channel's inputs are divided by a factor and
 * its weights multiplied by it, which changes nothing that the model computes. Weights that meet
 * large inputs then get finer steps than their neighbours, and those inputs stand out less when
 * they are rounded to 8 bits. The division goes into what makes the channel: a norm's weights, the
 * values of attention, or the up matrix of a gated FFN. */
#ifndef QUERN_TOOLS_CALIBRATION_RESCALE_H
#define QUERN_TOOLS_CALIBRATION_RESCALE_H

#include "formats/imatrix_file.h"
#include "tools/calibration/sites.h"

/* Turns some of the checkpoint's tensors into rescaled views. `imatrix` has the mean squared inputs
 * of the sites' tensors, and is rescaled to match. `planned` has the types that tensors will get.
 */
bool rescale_stage(const struct stage *stage, const struct site_list *list,
                   const struct tensor *planned, struct imatrix *imatrix, quern_error *error);

#endif
