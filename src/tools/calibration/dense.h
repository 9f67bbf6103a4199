/* Dense linear algebra in F32. Sums are taken in a fixed order, so results are the same bits for
 * any threads and processor. A pool may be NULL, for work within a pool's task. */
#ifndef QUERN_TOOLS_CALIBRATION_DENSE_H
#define QUERN_TOOLS_CALIBRATION_DENSE_H

#include "base/pool.h"

/* A matrix by rows, or a part of one. Kernels may write a row up to the next multiple of 16
 * columns, so a part starts at such a multiple. */
struct dense {
    float *data;
    size_t rows, columns, stride;
};

/* Of zeros. */
bool dense_new(struct dense *matrix, size_t rows, size_t columns, quern_error *error);
/* Accepts {0}, and leaves that. */
void dense_free(struct dense *matrix);

/* Rows with no gaps between them, only to be read. */
static inline struct dense dense_over(const float *values, size_t rows, size_t columns) {
    return (struct dense){
        .data = (float *)values, .rows = rows, .columns = columns, .stride = columns};
}

static inline float *dense_row(struct dense matrix, size_t row) {
    return matrix.data + row * matrix.stride;
}

static inline struct dense dense_part(struct dense matrix, size_t row, size_t column, size_t rows,
                                      size_t columns) {
    return (struct dense){.data = dense_row(matrix, row) + column,
                          .rows = rows,
                          .columns = columns,
                          .stride = matrix.stride};
}

static inline struct dense dense_top(struct dense matrix, size_t rows) {
    return dense_part(matrix, 0, 0, rows, matrix.columns);
}

/* to[i][j] = factor x from[j][i], for all of `from`. */
void dense_transpose(struct pool *pool, struct dense to, struct dense from, float factor);

/* Which part of a square result is wanted. Some of the rest may be written too. */
enum dense_shape { DENSE_WHOLE, DENSE_UPPER };

/* sums += left x right */
void dense_multiply_add(struct pool *pool, struct dense sums, struct dense left, struct dense right,
                        enum dense_shape shape);

/* Factors a symmetric matrix, given by its upper triangle, as U'DU with U unit upper triangular.
 * That triangle becomes U, and the lower one -U'. `pivots` holds the least that each of D's entries
 * can be, and gets D. */
bool dense_factor(struct pool *pool, struct dense matrix, float *pivots, quern_error *error);
/* values = (U'D)^-1 x values, for a matrix that has been factored. */
void dense_substitute(struct pool *pool, struct dense factors, const float *pivots,
                      struct dense values);

#endif
