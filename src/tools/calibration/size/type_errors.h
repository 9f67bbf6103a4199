/* Estimates, from a sample of a tensor's rows, the squared error of its outputs in other types. */
#ifndef QUERN_TOOLS_CALIBRATION_SIZE_TYPE_ERRORS_H
#define QUERN_TOOLS_CALIBRATION_SIZE_TYPE_ERRORS_H

#include "formats/tensor.h"
#include "tools/calibration/sites.h"

#define CANDIDATE_TYPES 20

/* NULL if the tensor's rows are no whole number of that candidate's blocks. */
const struct weight_type *candidate_type(size_t candidate, const struct tensor *tensor);

/* Gives each candidate's error, as calibration would round it, over that of `probe`, which is the
 * same tensor in some quantized type. With no site, all columns count alike. */
bool estimate_type_errors(struct pool *pool, const struct site *site, const struct tensor *tensor,
                          const struct tensor *probe, double ratios[CANDIDATE_TYPES],
                          quern_error *error);

#endif
