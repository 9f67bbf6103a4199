/* Quantizes rows of weights a group of columns at a time, and moves the columns that remain so that
 * they make up for the errors so far. This is GPTQ's method, in the form called LDLQ. */
#ifndef QUERN_TOOLS_CALIBRATION_ROUNDING_H
#define QUERN_TOOLS_CALIBRATION_ROUNDING_H

#include "quant/block_format.h"
#include "tools/calibration/hessian.h"

#define ROUNDING_ROWS ((size_t)64)

/* What the Hessian must be factored with, for this quantized type. */
struct column_grouping grouping_for(const struct weight_type *type);

/* Up to ROUNDING_ROWS rows. */
struct rounding {
    const struct weight_type *type;
    const struct factored_hessian *hessian;
    const float *weights; /* [rows][columns] */
    size_t rows;
    /* What the Hessian's drift is of, if it has any: the inputs, or else the outputs, of which
     * these rows make those from first_output on. `unit` is what a weight of 1 adds to those. */
    bool drifts_are_inputs;
    size_t first_output;
    float unit;
};

bool round_rows(const struct rounding *rounding, uint8_t *blocks, quern_error *error);

#endif
