/* A first pass of the float model over a sample of the text, which measures an importance matrix.
 */
#ifndef QUERN_TOOLS_CALIBRATION_SURVEY_H
#define QUERN_TOOLS_CALIBRATION_SURVEY_H

#include "formats/imatrix_file.h"
#include "tools/calibration/stage.h"

/* Also rescales the checkpoint's channels, unless `planned` is NULL. See rescale.h. */
bool survey_model(const struct calibration *calibration, const struct tensor *planned,
                  struct imatrix *imatrix, quern_error *error);

#endif
