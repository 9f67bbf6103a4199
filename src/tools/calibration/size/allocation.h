/* Shares out a number of bytes among tensors, so that the divergences of their types sum to little.
 */
#ifndef QUERN_TOOLS_CALIBRATION_SIZE_ALLOCATION_H
#define QUERN_TOOLS_CALIBRATION_SIZE_ALLOCATION_H

#include "tools/calibration/size/sensitivity.h"

/* What a tensor would take in a file, in that type. */
uint64_t bytes_in_type(const struct tensor *tensor, const struct weight_type *type);
size_t smallest_candidate(const struct tensor *tensor);

/* Chooses a candidate for each tensor that is measured. Beyond their smallest ones, they take at
 * most `spare` bytes. */
void allocate_bytes(const struct checkpoint *checkpoint, const struct sensitivity *sensitivities,
                    uint64_t spare, uint8_t *candidates);

#endif
