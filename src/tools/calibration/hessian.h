/* What a matrix's inputs say about the cost of changing its weights. If a row of weights changes by
 * e, its output changes by e . x, whose squares sum to e'He, with H the sum of xx'. */
#ifndef QUERN_TOOLS_CALIBRATION_HESSIAN_H
#define QUERN_TOOLS_CALIBRATION_HESSIAN_H

#include "tools/calibration/dense.h"

/* Start from {.columns = ...}. */
struct hessian {
    size_t columns, count; /* of the inputs */
    struct dense sums;     /* H's upper triangle; it is made when the first inputs are summed */
    /* The sum of xy', where y is how far something lies from its value in the float model. Calls
     * add to the two in turn, so that what is chance in one can be told by the other. */
    struct dense drifts[2];
    size_t calls;
    /* Inputs yet to be summed. An expert's few inputs take less memory than their H does. */
    float *kept;
    size_t kept_count, kept_capacity;
};

/* `drifts` has a row for each input, or is {0}. */
bool hessian_add(struct hessian *hessian, struct pool *pool, struct dense inputs,
                 struct dense drifts, quern_error *error);
/* The same with no drifts, but the inputs wait until there are as many as columns. */
bool hessian_keep(struct hessian *hessian, struct pool *pool, struct dense inputs,
                  quern_error *error);
void hessian_free(struct hessian *hessian);

/* How columns may be ordered for rounding. A group's stay together, since they share a scale. */
struct column_grouping {
    size_t size;
    bool keeps_order; /* within a group */
};

/* H, damped and reordered, as U'DU. Rounding goes from the last place to the first. */
struct factored_hessian {
    struct column_grouping grouping;
    uint32_t *columns; /* of each place */
    struct dense factors;
    float *pivots;
    struct dense shifts; /* what is no chance in (U'D)^-1 x drift; {0} if there is no drift */
};

/* The Hessian must have had an input. `floor` adds that share of the mean to each of its diagonal
 * entries, which keeps weights nearer their own values. Free *factored whatever the result. */
bool hessian_factor(struct hessian *hessian, struct pool *pool, struct column_grouping grouping,
                    float floor, struct factored_hessian *factored, quern_error *error);
void factored_hessian_free(struct factored_hessian *factored);

#endif
