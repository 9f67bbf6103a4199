#include "tools/calibration/rounding.h"

#include "base/memory.h"
#include "quant/feedback.h"
#include "quant/weight_type.h"

struct column_grouping grouping_for(const struct weight_type *type) {
    return (struct column_grouping){.size = type->group_values, .keeps_order = type_has_grid(type)};
}

/* The matrices have a row for each place, and a column for each row of weights. */
struct rounding_band {
    const struct rounding *rounding;
    size_t width;        /* the rows, with zeros up to a multiple of FEEDBACK_ROWS */
    struct dense errors; /* weights, less their rounded values once they have those */
    struct dense moves;  /* what drift and feedback add to them */
    struct unpacked_block *blocks;
    size_t row_blocks;
};

static void load_weights(const struct rounding_band *band) {
    const struct rounding *rounding = band->rounding;
    const struct factored_hessian *hessian = rounding->hessian;
    size_t columns = band->errors.rows;
    for (size_t row = 0; row < rounding->rows; row++)
        for (size_t i = 0; i < columns; i++)
            dense_row(band->errors, i)[row] =
                rounding->weights[row * columns + hessian->columns[i]];
}

static bool correct_drift(const struct rounding_band *band, quern_error *error) {
    const struct rounding *rounding = band->rounding;
    struct dense shifts = rounding->hessian->shifts, turned;
    size_t columns = band->errors.rows;
    if (!rounding->drifts_are_inputs) {
        for (size_t i = 0; i < columns; i++)
            for (size_t row = 0; row < rounding->rows; row++)
                dense_row(band->moves, i)[row] =
                    dense_row(shifts, i)[rounding->first_output + row] / rounding->unit;
        return true;
    }
    if (!dense_new(&turned, columns, band->width, error))
        return false;
    struct dense weights = dense_over(rounding->weights, rounding->rows, columns);
    dense_transpose(NULL, turned, weights, 1);
    dense_multiply_add(NULL, band->moves, shifts, turned, DENSE_WHOLE);
    dense_free(&turned);
    return true;
}

/* Plain encoding finds what a block's groups share, and a start for each. */
static bool fit_blocks(const struct rounding_band *band, uint8_t *bytes, quern_error *error) {
    const struct rounding *rounding = band->rounding;
    const struct weight_type *type = rounding->type;
    size_t columns = band->errors.rows, count = rounding->rows * columns;
    float *values = mem_alloc(2 * count, sizeof(float), error);
    if (!values)
        return false;
    for (size_t row = 0; row < rounding->rows; row++)
        for (size_t i = 0; i < columns; i++) {
            size_t index = row * columns + rounding->hessian->columns[i];
            values[index] = rounding->weights[index] + dense_row(band->moves, i)[row];
            values[count + index] = rounding->hessian->pivots[i];
        }
    type_encode(type, values, values + count, count, bytes);
    for (size_t i = 0; i < rounding->rows * band->row_blocks; i++)
        type->unpack(bytes + i * type->block_bytes, &band->blocks[i]);
    free(values);
    return true;
}

/* The group whose first value to be rounded is at the place `last`. */
static void describe_group(const struct factored_hessian *hessian, size_t last, uint8_t *places,
                           struct group_task *task) {
    size_t size = task->type->group_values;
    float greatest = 0;
    for (size_t k = 0; k < size; k++)
        greatest = hessian->pivots[last - k] > greatest ? hessian->pivots[last - k] : greatest;
    for (size_t k = 0; k < size; k++) {
        places[k] = (uint8_t)(hessian->columns[last - k] % task->type->group_values);
        task->weights[k] = hessian->pivots[last - k] / greatest;
        for (size_t j = 0; j < k; j++)
            task->feedback[k][j] = dense_row(hessian->factors, last - k)[last - j];
    }
    task->places = places;
}

/* The task feeds errors from its targets forward, so what it will feed of earlier moves is taken
 * out of the later ones. */
static void set_targets(const struct rounding_band *band, size_t last, size_t first_row,
                        struct group_task *task) {
    for (size_t k = 0; k < task->type->group_values; k++) {
        float move[FEEDBACK_ROWS], *own = dense_row(band->moves, last - k) + first_row;
        memcpy(move, own, sizeof move);
        for (size_t j = 0; j < k; j++)
            for (size_t i = 0; i < FEEDBACK_ROWS; i++)
                move[i] -= task->feedback[k][j] * dense_row(band->moves, last - j)[first_row + i];
        memcpy(own, move, sizeof move);
        for (size_t i = 0; i < FEEDBACK_ROWS; i++)
            task->targets[k][i] = dense_row(band->errors, last - k)[first_row + i] + move[i];
    }
}

static void round_group(const struct rounding_band *band, size_t first) {
    const struct factored_hessian *hessian = band->rounding->hessian;
    struct group_task task = {.type = band->rounding->type};
    size_t size = task.type->group_values, next = first + size, done = band->errors.rows - next;
    dense_multiply_add(NULL, dense_part(band->moves, first, 0, size, band->width),
                       dense_part(hessian->factors, first, next, size, done),
                       dense_part(band->errors, next, 0, done, band->width), DENSE_WHOLE);
    uint8_t places[MAX_GROUP_VALUES];
    describe_group(hessian, next - 1, places, &task);
    size_t block = hessian->columns[first] / task.type->block_values;
    task.group = hessian->columns[first] % task.type->block_values / task.type->group_values;
    for (size_t row = 0; row < band->width; row += FEEDBACK_ROWS) {
        for (size_t i = 0; i < FEEDBACK_ROWS; i++)
            task.blocks[i] = &band->blocks[(row + i) * band->row_blocks + block];
        set_targets(band, next - 1, row, &task);
        type_round_group(&task);
        for (size_t k = 0; k < size; k++)
            for (size_t i = 0; i < FEEDBACK_ROWS; i++)
                dense_row(band->errors, next - 1 - k)[row + i] -= task.rounded[k][i];
    }
}

static bool round_band(const struct rounding_band *band, uint8_t *bytes, quern_error *error) {
    const struct weight_type *type = band->rounding->type;
    load_weights(band);
    if ((band->rounding->hessian->shifts.data && !correct_drift(band, error)) ||
        !fit_blocks(band, bytes, error))
        return false;
    for (size_t end = band->errors.rows; end; end -= type->group_values)
        round_group(band, end - type->group_values);
    for (size_t i = 0; i < band->rounding->rows * band->row_blocks; i++)
        type_pack(type, &band->blocks[i], bytes + i * type->block_bytes);
    return true;
}

bool round_rows(const struct rounding *rounding, uint8_t *blocks, quern_error *error) {
    size_t columns = rounding->hessian->factors.rows;
    struct rounding_band band = {.rounding = rounding,
                                 .width = round_up(rounding->rows, FEEDBACK_ROWS),
                                 .row_blocks = columns / rounding->type->block_values};
    bool ok = (band.blocks = mem_alloc(band.width * band.row_blocks, sizeof *band.blocks, error)) &&
              dense_new(&band.errors, columns, band.width, error) &&
              dense_new(&band.moves, columns, band.width, error) &&
              round_band(&band, blocks, error);
    free(band.blocks);
    dense_free(&band.errors);
    dense_free(&band.moves);
    return ok;
}
