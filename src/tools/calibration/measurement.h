/* Runs a text through a stage, and sums what some of its sites see into their Hessians. */
#ifndef QUERN_TOOLS_CALIBRATION_MEASUREMENT_H
#define QUERN_TOOLS_CALIBRATION_MEASUREMENT_H

#include "formats/imatrix_file.h"
#include "tools/calibration/sites.h"

struct measured_model {
    struct stage *stage;
    const struct activations *activations;
    bool advances; /* as in stage_run; if not, a pass stops at the last site */
};

struct measurement {
    struct site *sites; /* in the order of the pass */
    size_t site_count;
    struct measured_model model;
    /* With a stage, the float model, from which the first site's drift is measured. That site must
     * have one matrix. If it adds to the residual stream, the drift is of the sum, and `writer` is
     * its float tensor. Otherwise the drift is of its input. */
    struct measured_model reference;
    const struct tensor *writer;
    /* If set, only sums of squares are wanted. They go to these entries, one for each site. */
    struct imatrix_entry *importance;
    /* The part of the stage's work that this is, for progress. */
    const char *task;
    double first_share, end_share;
};

bool measure_sites(const struct measurement *measurement, quern_error *error);

#endif
