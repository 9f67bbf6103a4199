/* A projector's tensors, in the forms that the tower's operations take. */
#ifndef QUERN_MODEL_VISION_TOWER_VIEWS_H
#define QUERN_MODEL_VISION_TOWER_VIEWS_H

#include "formats/tensor.h"

/* Rows of F16 or BF16 reach the fast kernels only if their length is a multiple of this. */
#define FAST_COLUMNS ((size_t)16)

enum view_form {
    VIEW_ROWS,       /* some of a matrix's rows, or of a vector's values */
    VIEW_FLATTENED,  /* a row for each kernel of a convolution */
    VIEW_TRANSPOSED, /* a row for each column */
};

struct tower_view {
    struct tensor tensor; /* for a matrix, the view itself; its extra columns are zeros */
    enum view_form form;
    const struct tensor *stored;
    const struct tensor *addend; /* NULL, or for VIEW_FLATTENED one of the same shape */
    size_t first_row;
    size_t swapped_head; /* if not 0, the middle quarters of each so many rows change places */
    float *values;       /* from view_open to view_close */
};

/* Makes `tensor` a matrix of this type and size. The view must then stay where it is. */
void view_as_matrix(struct tower_view *view, const struct weight_type *type, size_t columns,
                    size_t rows);
/* A matrix can be read only between these. */
bool view_open(struct tower_view *view, quern_error *error);
void view_close(struct tower_view *view);

bool view_read_vector(const struct tower_view *view, size_t count, float *values,
                      quern_error *error);
/* All of a tensor's values, for the caller to free. */
float *view_read_all(const struct tensor *tensor, quern_error *error);

#endif
