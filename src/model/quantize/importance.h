/* How much an error in each column of a matrix matters: the mean square of its input. */
#ifndef QUERN_MODEL_QUANTIZE_IMPORTANCE_H
#define QUERN_MODEL_QUANTIZE_IMPORTANCE_H

#include "formats/imatrix_file.h"
#include "model/checkpoint.h"

/* Sets *importance to [matrices][columns] values that the checkpoint owns, or to NULL if all are
 * equal. They come from `imatrix`, which may be NULL, and are estimated where it has none. */
bool importance_of(struct checkpoint *checkpoint, const struct tensor *tensor,
                   const struct imatrix *imatrix, const float **importance, quern_error *error);

#endif
