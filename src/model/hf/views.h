/* Tensors that rearrange others as they are read. Each call changes *tensor into a view of what it
 * was, which lives as long as the checkpoint. Callers have checked the shapes. */
#ifndef QUERN_MODEL_HF_VIEWS_H
#define QUERN_MODEL_HF_VIEWS_H

#include "model/checkpoint.h"

/* Row i of each matrix (axis 1), or column i of each row (axis 0), becomes what was at order[i].
 * The order must live as long as the checkpoint. An order that breaks up blocks makes the tensor
 * F32. */
bool view_chosen(struct checkpoint *checkpoint, struct tensor *tensor, int axis,
                 const uint32_t *order, size_t count, quern_error *error);

/* Each matrix of floats is transposed. Reading any of its rows makes a strip of all. */
bool view_transposed(struct checkpoint *checkpoint, struct tensor *tensor, quern_error *error);

/* Nested loops over a tensor's values, the innermost first. */
struct tensor_walk {
    size_t first, counts[TENSOR_MAX_RANK], strides[TENSOR_MAX_RANK];
};

/* The values that the walk visits. The caller then gives the tensor any shape that holds them. A
 * quantized tensor becomes F32. */
bool view_walked(struct checkpoint *checkpoint, struct tensor *tensor,
                 const struct tensor_walk *walk, quern_error *error);

typedef void row_change(float *row, size_t count);
row_change scale_to_unit;
/* In another type, or in F32 if that needs a tensor scale, after `change`, which may be NULL. */
bool view_changed(struct checkpoint *checkpoint, struct tensor *tensor, enum type_id type,
                  row_change *change, quern_error *error);

/* Fails unless it is I32 or I64. A number that does not fit becomes -1. */
bool view_as_i32(struct checkpoint *checkpoint, struct tensor *tensor, quern_error *error);

/* In F32, times another of its shape. */
bool view_product(struct checkpoint *checkpoint, struct tensor *tensor, const struct tensor *factor,
                  quern_error *error);

/* Each row goes on with that of another matrix of its shape. Unless both are stored alike, in F32.
 */
bool view_side_by_side(struct checkpoint *checkpoint, struct tensor *tensor,
                       const struct tensor *right, quern_error *error);

/* Matrices of one shape and type, one after another. The list must live as long as the
 * checkpoint. */
void view_stacked(struct tensor *tensor, const struct tensor *const *matrices, size_t count);

/* *tensor has the bytes [matrix][row][block][16], with neighbouring values in one byte, and
 * `scales` has an exponent for each block. */
bool view_mxfp4(struct checkpoint *checkpoint, struct tensor *tensor, const struct tensor *scales,
                quern_error *error);

#endif
