/* Measures what each tensor would cost the model's predictions, in each type that it could have.
 *
 * A probe quantizes one tensor alone, and finds the KL divergence that this causes. Small errors
 * cost in proportion to their squares, so other types then need only a sample of its rows. */
#ifndef QUERN_TOOLS_CALIBRATION_SIZE_SENSITIVITY_H
#define QUERN_TOOLS_CALIBRATION_SIZE_SENSITIVITY_H

#include "formats/imatrix_file.h"
#include "tools/calibration/size/type_errors.h"

struct sensitivity {
    bool is_wanted;
    bool is_measured;                    /* not if no pass uses the tensor, as in an MTP head */
    double divergences[CANDIDATE_TYPES]; /* that it would add */
};

/* Fills in those that are wanted, of one for each of the checkpoint's tensors. Their rows must be
 * multiples of 32. */
bool measure_sensitivities(const struct calibration *calibration, const struct imatrix *imatrix,
                           struct sensitivity *sensitivities, quern_error *error);

#endif
