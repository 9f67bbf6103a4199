/* Measures an importance matrix by watching the inputs of a model's matrix products. */
#ifndef QUERN_TOOLS_IMATRIX_H
#define QUERN_TOOLS_IMATRIX_H

#include "formats/imatrix_file.h"
#include "tools/perplexity.h"

/* Adds the run's text to `imatrix`, and measures perplexity on the way. Only the layers' weights
 * are watched, unless the run computes all logits: then output.weight is too. */
bool imatrix_measure(const struct perplexity_run *run, struct imatrix *imatrix,
                     struct moments *losses, quern_error *error);

/* Adds an earlier measurement of the same model. */
bool imatrix_merge_file(struct imatrix *imatrix, const char *path, quern_error *error);

#endif
