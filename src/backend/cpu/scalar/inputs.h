/* Steps in preparing a matmul's input that only some weights need. They are in portable C, and so
 * give the same bits everywhere. */
#ifndef QUERN_BACKEND_CPU_SCALAR_INPUTS_H
#define QUERN_BACKEND_CPU_SCALAR_INPUTS_H

#include "backend/cpu/kernels.h"
#include "formats/tensor.h"

/* Turns `count` values' blocks into those for a type that has_half_scales. */
void sum_input_halves(struct input_block *blocks, size_t count);

/* `out` must not overlap `values`. */
void rotate_input(const struct rotation *rotation, const float *values, size_t count, float *out);
/* For a row of an embedding. */
void undo_rotation(const struct rotation *rotation, float *values, size_t count);

#endif
