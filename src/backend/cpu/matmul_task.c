#include "backend/cpu/matmul_task.h"

#define FLOAT_TOKENS ((size_t)6)
/* In each of the panels that a matmul of floats reads side by side. */
#define FLOAT_PREFETCH_BYTES 2048

static inline const uint8_t *weights_at(const struct matmul_task *task, size_t row) {
    const struct matrix *matrix = task->matmul->matrix;
    return task->slab ? task->slab + (row - task->slab_row) * matrix->row_bytes
                      : panel_at(matrix, task->run.expert, row);
}

static float *output_at(const struct matmul_task *task, size_t token, size_t row) {
    size_t out_row = task->assignments ? task->assignments->rows[token] : token;
    return row_at(task->matmul->out, task->matmul->first_out_row + out_row) + row;
}

static void finish(const struct matmul_task *task, float *sums, size_t token, size_t tokens,
                   size_t row, size_t rows) {
    const struct matmul *matmul = task->matmul;
    const struct expert_assignments *assignments = task->assignments;
    const float *scales = cpu_matrix_of(matmul->matrix)->scales;
    if (scales)
        task->kernels->scale(sums, tokens * rows, scales[task->run.expert], sums);
    for (size_t i = 0; i < matmul->addend_count; i++)
        add_addend(task->kernels, task->reduced, &matmul->addends[i],
                   (struct token_run){task->run.expert, token, token + tokens}, row, rows, sums);
    task->kernels->finish(&(struct epilogue){
        .sums = sums,
        .bias = matmul->bias ? row_at(matmul->bias, task->run.expert) + row : NULL,
        .out = row_at(matmul->out, matmul->first_out_row + (assignments ? 0 : token)) + row,
        .rows = tokens,
        .width = rows,
        .sum_stride = rows,
        .out_stride = matmul->out->stride,
        .combine = assignments ? COMBINE_ADD : matmul->combine,
        .activation = matmul->activation,
        .limit = matmul->limit,
        .factors = assignments ? assignments->weights + token : NULL,
        .out_rows = assignments ? assignments->rows + token : NULL,
    });
}

static void multiply_floats(const struct matmul_task *task) {
    const struct matrix *matrix = task->matmul->matrix;
    _Alignas(64) float sums[FLOAT_TOKENS * FLOAT_ROWS];
    for (size_t row = task->first_row; row < task->end_row; row += FLOAT_ROWS) {
        size_t rows = min_size(FLOAT_ROWS, task->end_row - row);
        for (size_t token = task->run.first; token < task->run.end; token += FLOAT_TOKENS) {
            size_t tokens = min_size(FLOAT_TOKENS, task->run.end - token);
            task->kernels->multiply_floats(&(struct float_matmul){
                .factors = (const void *)(task->inputs + token * task->input_stride),
                .factor_stride = task->input_stride / sizeof(float),
                .rows = tokens,
                .depth = matrix->columns,
                .terms = weights_at(task, row),
                .format = term_format_of(matrix->type),
                .groups = rows / PANEL_ROWS,
                .group_stride = PANEL_ROWS * matrix->row_bytes,
                .depth_stride = PANEL_ROWS * matrix->type->block_bytes,
                .ahead = weights_at(task, row) + FLOAT_PREFETCH_BYTES,
                .sums = sums,
                .sum_stride = rows,
            });
            finish(task, sums, token, tokens, row, rows);
        }
    }
}

static void multiply_as_i16(const struct matmul_task *task, uint8_t *scratch) {
    const struct matrix *matrix = task->matmul->matrix;
    size_t count = task->run.end - task->run.first;
    size_t step = divide_up(count, divide_up(count, I16_TOKENS));
    for (size_t row = task->first_row; row < task->end_row; row += FLOAT_ROWS) {
        for (size_t token = task->run.first; token < task->run.end; token += step) {
            struct i16_matmul matmul = {.panels = weights_at(task, row),
                                        .rows = min_size(FLOAT_ROWS, task->end_row - row),
                                        .columns = matrix->columns,
                                        .format = term_format_of(matrix->type),
                                        .multipliers =
                                            multipliers_at(matrix, task->run.expert, row),
                                        .inputs = task->inputs + token * task->input_stride,
                                        .input_stride = task->input_stride,
                                        .tokens = min_size(step, task->run.end - token),
                                        .sums = (float *)(scratch + ROUNDED_BLOCK_BYTES),
                                        .rounded = scratch};
            task->kernels->multiply_i16(&matmul);
            finish(task, matmul.sums, token, matmul.tokens, row, matmul.rows);
        }
    }
}

static void multiply_single_token(const struct matmul_task *task) {
    const struct matrix *matrix = task->matmul->matrix;
    size_t rows = task->end_row - task->first_row;
    _Alignas(64) float sums[MAX_JOINED_ROWS];
    task->kernels->for_type(matrix->type)
        ->multiply_one(matrix->type, weights_at(task, task->first_row), rows / PANEL_ROWS,
                       matrix->columns / matrix->type->block_values,
                       task->inputs + task->run.first * task->input_stride, sums);
    finish(task, sums, task->run.first, 1, task->first_row, rows);
}

/* Each pass unpacks the weights anew, which costs less than storing them. */
static void multiply_few_tokens(const struct matmul_task *task) {
    const struct matrix *matrix = task->matmul->matrix;
    size_t count = task->run.end - task->run.first, passes = divide_up(count, FEW_TOKENS);
    size_t band_bytes = BAND_ROWS * matrix->row_bytes;
    _Alignas(64) float sums[FEW_TOKENS * BAND_ROWS];
    struct tile tile = {.blocks = matrix->columns / matrix->type->block_values,
                        .input_stride = task->input_stride,
                        .sums = sums,
                        .prefetch_step = divide_up(band_bytes, passes * matrix->columns / 32)};
    for (size_t row = task->first_row; row < task->end_row; row += BAND_ROWS) {
        const uint8_t *band = weights_at(task, row);
        tile.weights = band;
        for (size_t pass = 0, token = task->run.first; pass < passes;
             pass++, token += tile.tokens) {
            tile.tokens = (count + pass) / passes;
            tile.inputs = task->inputs + token * task->input_stride;
            /* The first pass reads the whole band, and so needs what the last one asked for. */
            tile.prefetch = band + (passes - 1 + pass) * band_bytes / passes;
            task->kernels->for_type(matrix->type)->multiply_few(&tile);
            finish(task, sums, token, tile.tokens, row, BAND_ROWS);
        }
    }
}

static void multiply_band(const struct matmul_task *task, size_t row, void *unpacked) {
    const struct matrix *matrix = task->matmul->matrix;
    const struct block_kernels *kernels =
        kernels_for(task->kernels, matrix->type, task->run.end - task->run.first);
    const uint8_t *band = weights_at(task, row);
    size_t band_bytes = BAND_ROWS * matrix->row_bytes, chunks = matrix->columns / 32;
    size_t tiles = divide_up(task->run.end - task->run.first, kernels->tile_tokens);
    _Alignas(64) float sums[MAX_TILE_TOKENS * BAND_ROWS];
    /* The tiles share the work of fetching the next band. */
    struct tile tile = {.weights = unpacked,
                        .blocks = matrix->columns / matrix->type->block_values,
                        .input_stride = task->input_stride,
                        .sums = sums,
                        .prefetch = band + band_bytes,
                        .prefetch_step = divide_up(band_bytes, tiles * chunks)};
    kernels->unpack(matrix->type, band, tile.blocks, unpacked);
    for (size_t token = task->run.first; token < task->run.end; token += tile.tokens) {
        tile.tokens = min_size(kernels->tile_tokens, task->run.end - token);
        tile.inputs = task->inputs + token * task->input_stride;
        for (size_t t = token; t < token + tile.tokens; t++) {
            __builtin_prefetch(output_at(task, t, row), 1);
            __builtin_prefetch(output_at(task, t, row + PANEL_ROWS), 1);
        }
        kernels->multiply_tile(matrix->type, &tile);
        finish(task, sums, token, tile.tokens, row, BAND_ROWS);
        tile.prefetch += tile.prefetch_step * chunks;
    }
}

void matmul_task_run(const struct matmul_task *task, void *scratch) {
    const struct weight_type *type = task->matmul->matrix->type;
    size_t tokens = task->run.end - task->run.first;
    if (format_of(task->matmul->matrix) == INPUT_I16)
        multiply_as_i16(task, scratch);
    else if (type->block_values == 1)
        multiply_floats(task);
    else if (tokens == 1)
        multiply_single_token(task);
    else if (tokens <= STREAMING_TOKENS && task->kernels->for_type(type)->multiply_few)
        multiply_few_tokens(task);
    else
        for (size_t row = task->first_row; row < task->end_row; row += BAND_ROWS)
            multiply_band(task, row, scratch);
}
