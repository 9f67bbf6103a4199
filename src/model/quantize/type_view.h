/* A tensor that is encoded in another type as its rows are read. */
#ifndef QUERN_MODEL_QUANTIZE_TYPE_VIEW_H
#define QUERN_MODEL_QUANTIZE_TYPE_VIEW_H

#include "model/checkpoint.h"

/* Turns one of the checkpoint's tensors into such a view. `importance` is as importance_of
 * gives it. */
bool type_view_install(struct checkpoint *checkpoint, struct tensor *tensor,
                       const struct weight_type *type, const float *importance, quern_error *error);
/* Reads and checks the values that such a view is about to encode, less any scale of its own. */
bool type_view_read_floats(const struct tensor *tensor, size_t first, size_t count, float *values,
                           quern_error *error);
/* Turns such a view back into what it was. Any other tensor stays as it is. */
void type_view_remove(struct tensor *tensor);

#endif
