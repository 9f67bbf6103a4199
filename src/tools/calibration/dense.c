#include "tools/calibration/dense.h"

#include "backend/cpu/isa.h"
#include "backend/cpu/kernels.h"
#include "base/bytes.h"
#include "base/memory.h"

/* A strip of the right-hand matrix stays in the first-level cache, while a tile's rows pass. */
#define STRIP_COLUMNS ((size_t)64)
#define STRIP_DEPTH ((size_t)128)
#define TILE_ROWS ((size_t)192)
#define TILE_COLUMNS (4 * STRIP_COLUMNS)
/* Factoring and substitution take this many rows between matmuls. */
#define STEP_ROWS ((size_t)64)

static size_t dense_bytes(const struct dense *matrix) {
    return max_size(matrix->rows, 1) * matrix->stride * sizeof(float);
}

bool dense_new(struct dense *matrix, size_t rows, size_t columns, quern_error *error) {
    /* An odd number of cache lines, so that rows do not compete for the same sets. */
    *matrix =
        (struct dense){.rows = rows, .columns = columns, .stride = round_up(columns, 16) | 16};
    return (matrix->data = pages_alloc(dense_bytes(matrix), error)) != NULL;
}

void dense_free(struct dense *matrix) {
    if (matrix->data)
        pages_free(matrix->data, dense_bytes(matrix));
    *matrix = (struct dense){0};
}

static void run_tasks(struct pool *pool, pool_task *run, void *job, size_t count) {
    if (pool)
        pool_run(pool, run, job, count);
    for (size_t task = 0; !pool && task < count; task++)
        run(job, task, 0);
}

struct transposition {
    struct dense to, from;
    float factor;
};

static void transpose_columns(void *argument, size_t task, int thread) {
    (void)thread;
    const struct transposition job = *(const struct transposition *)argument;
    size_t end = min_size(16 * task + 16, job.from.columns);
    for (size_t first = 0; first < job.from.rows; first += 64)
        for (size_t column = 16 * task; column < end; column++)
            for (size_t row = first; row < min_size(first + 64, job.from.rows); row++)
                dense_row(job.to, column)[row] = job.factor * dense_row(job.from, row)[column];
}

void dense_transpose(struct pool *pool, struct dense to, struct dense from, float factor) {
    run_tasks(pool, transpose_columns,
              &(struct transposition){.to = to, .from = from, .factor = factor},
              divide_up(from.columns, 16));
}

struct dense_matmul {
    struct dense sums, left, right;
    enum dense_shape shape;
};

static void pack_strip(struct dense strip, uint8_t packed[STRIP_DEPTH][4 * STRIP_COLUMNS]) {
    for (size_t k = 0; k < strip.rows; k++) {
        if (strip.columns == STRIP_COLUMNS && LITTLE_ENDIAN_OF(32, 1u) == 1) {
            memcpy(packed[k], dense_row(strip, k), sizeof packed[k]);
            continue;
        }
        for (size_t i = 0; i < round_up(strip.columns, 16); i++)
            store_le32(packed[k] + 4 * i,
                       i < strip.columns ? float_to_bits(dense_row(strip, k)[i]) : 0);
    }
}

static void multiply_tile(void *argument, size_t task, int thread) {
    (void)thread;
    const struct dense_matmul *job = argument;
    const struct kernels *kernels = best_kernels();
    size_t across = divide_up(job->sums.columns, TILE_COLUMNS);
    size_t top = task / across * TILE_ROWS, first = task % across * TILE_COLUMNS;
    size_t bottom = min_size(top + TILE_ROWS, job->sums.rows);
    size_t end = min_size(first + TILE_COLUMNS, job->sums.columns);
    _Alignas(64) uint8_t packed[STRIP_DEPTH][4 * STRIP_COLUMNS];
    for (size_t k = 0; k < job->left.columns; k += STRIP_DEPTH)
        for (size_t column = first; column < end; column += STRIP_COLUMNS) {
            size_t depth = min_size(STRIP_DEPTH, job->left.columns - k);
            size_t width = min_size(STRIP_COLUMNS, end - column);
            size_t last = job->shape == DENSE_UPPER ? min_size(bottom, column + width) : bottom;
            if (last <= top)
                continue;
            pack_strip(dense_part(job->right, k, column, depth, width), packed);
            kernels->multiply_floats(
                &(struct float_matmul){.factors = dense_row(job->left, top) + k,
                                       .factor_stride = job->left.stride,
                                       .rows = last - top,
                                       .depth = depth,
                                       .terms = packed[0],
                                       .format = TERMS_F32,
                                       .groups = divide_up(width, 16),
                                       .group_stride = 16 * sizeof(float),
                                       .depth_stride = sizeof packed[0],
                                       .sums = dense_row(job->sums, top) + column,
                                       .sum_stride = job->sums.stride,
                                       .resume = true});
        }
}

void dense_multiply_add(struct pool *pool, struct dense sums, struct dense left, struct dense right,
                        enum dense_shape shape) {
    run_tasks(pool, multiply_tile,
              &(struct dense_matmul){.sums = sums, .left = left, .right = right, .shape = shape},
              divide_up(sums.rows, TILE_ROWS) * divide_up(sums.columns, TILE_COLUMNS));
}

/* Each row of `values` gains the earlier ones, times the square's lower triangle. */
struct elimination {
    struct dense square, values;
};

static void eliminate_columns(void *argument, size_t task, int thread) {
    (void)thread;
    const struct elimination *job = argument;
    size_t first = task * TILE_COLUMNS, width = min_size(TILE_COLUMNS, job->values.columns - first);
    const struct kernels *kernels = best_kernels();
    for (size_t row = 1; row < job->values.rows; row++)
        for (size_t k = 0; k < row; k++)
            kernels->blend(dense_row(job->values, k) + first, width, dense_row(job->square, row)[k],
                           1, dense_row(job->values, row) + first);
}

static void eliminate(struct pool *pool, struct dense square, struct dense values) {
    run_tasks(pool, eliminate_columns, &(struct elimination){.square = square, .values = values},
              divide_up(values.columns, TILE_COLUMNS));
}

static void factor_square(struct dense square, float *pivots) {
    for (size_t k = 0; k < square.rows; k++) {
        float *top = dense_row(square, k);
        pivots[k] = top[k] > pivots[k] ? top[k] : pivots[k];
        for (size_t i = k + 1; i < square.rows; i++) {
            float *row = dense_row(square, i);
            row[k] = -top[i] / pivots[k];
            for (size_t j = i; j < square.rows; j++)
                row[j] += row[k] * top[j];
            top[i] = -row[k];
        }
        top[k] = 1;
    }
}

bool dense_factor(struct pool *pool, struct dense matrix, float *pivots, quern_error *error) {
    const struct kernels *kernels = best_kernels();
    struct dense undivided;
    if (!dense_new(&undivided, STEP_ROWS, matrix.columns, error))
        return false;
    for (size_t first = 0; first < matrix.rows; first += STEP_ROWS) {
        size_t size = min_size(STEP_ROWS, matrix.rows - first);
        size_t next = first + size, rest = matrix.rows - next;
        struct dense square = dense_part(matrix, first, first, size, size);
        factor_square(square, pivots + first);
        if (!rest)
            break;
        struct dense right = dense_part(matrix, first, next, size, rest);
        struct dense below = dense_part(matrix, next, first, rest, size);
        eliminate(pool, square, right);
        for (size_t k = 0; k < size; k++) {
            memcpy(dense_row(undivided, k), dense_row(right, k), rest * sizeof(float));
            kernels->scale(dense_row(right, k), rest, 1 / pivots[first + k], dense_row(right, k));
        }
        dense_transpose(pool, below, right, -1);
        dense_multiply_add(pool, dense_part(matrix, next, next, rest, rest), below,
                           dense_part(undivided, 0, 0, size, rest), DENSE_UPPER);
    }
    dense_free(&undivided);
    return true;
}

void dense_substitute(struct pool *pool, struct dense factors, const float *pivots,
                      struct dense values) {
    for (size_t first = 0; first < values.rows; first += STEP_ROWS) {
        size_t size = min_size(STEP_ROWS, values.rows - first);
        struct dense panel = dense_part(values, first, 0, size, values.columns);
        dense_multiply_add(pool, panel, dense_part(factors, first, 0, size, first),
                           dense_top(values, first), DENSE_WHOLE);
        eliminate(pool, dense_part(factors, first, first, size, size), panel);
    }
    for (size_t row = 0; row < values.rows; row++)
        best_kernels()->scale(dense_row(values, row), values.columns, 1 / pivots[row],
                              dense_row(values, row));
}
