/* Which rows of a micro-batch have which adapter, and so what is added to each of its matmuls. */
#ifndef QUERN_MODEL_ADAPTER_ADDENDS_H
#define QUERN_MODEL_ADAPTER_ADDENDS_H

#include "backend/backend.h"
#include "model/roles.h"
#include "quern_adapter.h"

struct adapted_rows {
    const quern_adapter *adapter;
    size_t first, end;
};

/* Start from {0}. */
struct addend_plan {
    struct adapted_rows *runs; /* only those that have an adapter */
    size_t run_count, run_capacity;
    size_t parts, ranks; /* of all the runs' adapters; and the most that one row has for a matrix */
    struct addend *addends;
    size_t addend_capacity;
};

/* `adapters` is NULL, or has each segment's. Sets what the back end must reserve for them. */
bool addends_plan(struct addend_plan *plan, const struct batch *batch,
                  const quern_adapter *const *adapters, struct batch_needs *needs,
                  quern_error *error);
void addends_release(struct addend_plan *plan);
/* Renumbers the rows, once only the batch's output rows are left. */
void addends_keep_output_rows(struct addend_plan *plan, const struct batch *batch);
/* The addends of a matrix, times `scale`. `place` is its place among the matmuls of one operation,
 * and they last until the next call with that place. */
const struct addend *addends_for(const struct addend_plan *plan, size_t layer,
                                 enum tensor_role role, size_t place, float scale, size_t *count);

#endif
