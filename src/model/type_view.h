/* A tensor that is encoded in another type as its rows are read. */
#ifndef QUERN_MODEL_TYPE_VIEW_H
#define QUERN_MODEL_TYPE_VIEW_H

#include "formats/imatrix_file.h"
#include "model/checkpoint.h"

/* Turns one of the checkpoint's tensors into such a view. `statistics` may be NULL. */
bool type_view_install(struct checkpoint *checkpoint, struct tensor *tensor,
                       const struct weight_type *type, const struct imatrix_entry *statistics,
                       quern_error *error);

#endif
