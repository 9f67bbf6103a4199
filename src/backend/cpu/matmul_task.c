#include "backend/cpu/matmul_task.h"

#define FLOAT_TOKENS ((size_t)6)
/* In each of the panels that a product of floats reads side by side. */
#define FLOAT_PREFETCH_BYTES 2048

static float *output_at(const struct piece *piece, size_t token, size_t row) {
    size_t out_row = piece->assignments ? piece->assignments->rows[token] : token;
    return row_at(piece->matmul->out, piece->matmul->first_out_row + out_row) + row;
}

static void finish(const struct piece *piece, const float *sums, size_t token, size_t tokens,
                   size_t row, size_t rows) {
    const struct matmul *matmul = piece->matmul;
    const struct expert_assignments *assignments = piece->assignments;
    piece->kernels->finish(&(struct epilogue){
        .sums = sums,
        .bias = matmul->bias ? row_at(matmul->bias, piece->run.expert) + row : NULL,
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

static void multiply_floats(const struct piece *piece) {
    const struct matrix *matrix = piece->matmul->matrix;
    _Alignas(64) float sums[FLOAT_TOKENS * FLOAT_ROWS];
    for (size_t row = piece->first_row; row < piece->end_row; row += FLOAT_ROWS) {
        size_t rows = min_size(FLOAT_ROWS, piece->end_row - row);
        for (size_t token = piece->run.first; token < piece->run.end; token += FLOAT_TOKENS) {
            size_t tokens = min_size(FLOAT_TOKENS, piece->run.end - token);
            piece->kernels->multiply_floats(&(struct float_matmul){
                .factors = (const void *)(piece->inputs + token * piece->input_stride),
                .factor_stride = piece->input_stride / sizeof(float),
                .rows = tokens,
                .depth = matrix->columns,
                .terms = panel_at(matrix, piece->run.expert, row),
                .format = term_format_of(matrix->type),
                .groups = rows / PANEL_ROWS,
                .group_stride = PANEL_ROWS * matrix->row_bytes,
                .depth_stride = PANEL_ROWS * matrix->type->block_bytes,
                .ahead = panel_at(matrix, piece->run.expert, row) + FLOAT_PREFETCH_BYTES,
                .sums = sums,
                .sum_stride = rows,
            });
            finish(piece, sums, token, tokens, row, rows);
        }
    }
}

static void multiply_single_token(const struct piece *piece) {
    const struct matrix *matrix = piece->matmul->matrix;
    size_t rows = piece->end_row - piece->first_row;
    _Alignas(64) float sums[MAX_PIECE_ROWS];
    piece->kernels->for_type(matrix->type)
        ->multiply_one(matrix->type, panel_at(matrix, piece->run.expert, piece->first_row),
                       rows / PANEL_ROWS, matrix->columns / matrix->type->block_values,
                       piece->inputs + piece->run.first * piece->input_stride, sums);
    finish(piece, sums, piece->run.first, 1, piece->first_row, rows);
}

static void multiply_few_tokens(const struct piece *piece) {
    const struct matrix *matrix = piece->matmul->matrix;
    _Alignas(64) float sums[MAX_FEW_TOKENS * BAND_ROWS];
    struct tile tile = {.blocks = matrix->columns / matrix->type->block_values,
                        .inputs = piece->inputs + piece->run.first * piece->input_stride,
                        .input_stride = piece->input_stride,
                        .tokens = piece->run.end - piece->run.first,
                        .sums = sums};
    for (size_t row = piece->first_row; row < piece->end_row; row += BAND_ROWS) {
        tile.weights = panel_at(matrix, piece->run.expert, row);
        piece->kernels->for_type(matrix->type)->multiply_few(&tile);
        finish(piece, sums, piece->run.first, tile.tokens, row, BAND_ROWS);
    }
}

static void multiply_band(const struct piece *piece, size_t row, void *unpacked) {
    const struct matrix *matrix = piece->matmul->matrix;
    const struct block_kernels *kernels =
        kernels_for(piece->kernels, matrix->type, piece->run.end - piece->run.first);
    const uint8_t *band = panel_at(matrix, piece->run.expert, row);
    size_t band_bytes = BAND_ROWS * matrix->row_bytes, chunks = matrix->columns / 32;
    size_t tiles = divide_up(piece->run.end - piece->run.first, kernels->tile_tokens);
    _Alignas(64) float sums[MAX_TILE_TOKENS * BAND_ROWS];
    /* The tiles share the work of fetching the next band. */
    struct tile tile = {
        .weights = unpacked,
        .blocks = matrix->columns / matrix->type->block_values,
        .input_stride = piece->input_stride,
        .sums = sums,
        .prefetch = band + band_bytes,
        .prefetch_step = min_size(64 * TILE_PREFETCH_LINES, divide_up(band_bytes, tiles * chunks))};
    kernels->unpack(matrix->type, band, tile.blocks, unpacked);
    for (size_t token = piece->run.first; token < piece->run.end; token += tile.tokens) {
        tile.tokens = min_size(kernels->tile_tokens, piece->run.end - token);
        tile.inputs = piece->inputs + token * piece->input_stride;
        for (size_t t = token; t < token + tile.tokens; t++) {
            __builtin_prefetch(output_at(piece, t, row), 1);
            __builtin_prefetch(output_at(piece, t, row + PANEL_ROWS), 1);
        }
        kernels->multiply_tile(matrix->type, &tile);
        finish(piece, sums, token, tile.tokens, row, BAND_ROWS);
        tile.prefetch += tile.prefetch_step * chunks;
    }
}

void piece_multiply(const struct piece *piece, void *scratch) {
    const struct weight_type *type = piece->matmul->matrix->type;
    size_t tokens = piece->run.end - piece->run.first;
    if (type->block_values == 1)
        multiply_floats(piece);
    else if (tokens == 1)
        multiply_single_token(piece);
    else if (tokens <= kernels_for(piece->kernels, type, tokens)->few_tokens)
        multiply_few_tokens(piece);
    else
        for (size_t row = piece->first_row; row < piece->end_row; row += BAND_ROWS)
            multiply_band(piece, row, scratch);
}
