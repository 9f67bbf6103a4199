/* Matrix products: prepares the input once, and shares the outputs among threads. */
#include "backend/cpu/state.h"

enum {
    /* Rows that one task normalises and quantizes. */
    PREPARE_ROWS = 8,
    /* A run of tokens is as long as keeps its inputs in the second-level cache. */
    RUN_BYTES = 384 << 10,
    /* For one token, a task is this much of the weights: a few microseconds. */
    TASK_BYTES = 32 << 10,
    MAX_TASK_ROWS = 256,
    FLOAT_TOKENS = 6,
    FLOAT_ROWS = 64,
};

static enum input_format format_of(const struct weight_type *type) {
    return type->block_values == 1    ? INPUT_FLOATS
           : type->block_values == 32 ? INPUT_BLOCKS
                                      : INPUT_SUPERBLOCKS;
}

static size_t input_stride(enum input_format format, size_t columns) {
    size_t bytes = format == INPUT_FLOATS   ? columns * sizeof(float)
                   : format == INPUT_BLOCKS ? columns / 32 * sizeof(struct input_block)
                                            : columns / 256 * sizeof(struct input_superblock);
    return round_up(bytes, 128) + 64;
}

struct product_needs product_needs(const struct kernels *kernels,
                                   const struct tensor *const *tensors, size_t count) {
    struct product_needs needs = {0};
    for (size_t i = 0; i < count; i++) {
        const struct weight_type *type = tensors[i]->type;
        enum input_format format = format_of(type);
        size_t columns = tensors[i]->shape[0], bytes = columns * sizeof(float);
        needs.input_stride[format] =
            max_size(needs.input_stride[format], input_stride(format, columns));
        if (format != INPUT_FLOATS)
            bytes = columns / type->block_values * kernels->for_type(type)->unpacked_block_bytes;
        needs.thread_bytes = max_size(needs.thread_bytes, bytes);
    }
    return needs;
}

struct project_job {
    const struct cpu *cpu;
    const struct rows *in;
    size_t count;
    struct norm norm;
    const struct projection *projections;
    size_t projection_count;
    /* Of the prepared input; the stride is 0 for a format that nothing reads. */
    uint8_t *inputs[INPUT_FORMATS];
    size_t strides[INPUT_FORMATS];
    size_t task_rows, run_tokens, tasks_in_run;
};

static void prepare_rows(void *argument, size_t task, int thread) {
    const struct project_job *job = argument;
    const struct kernels *kernels = &job->cpu->kernels;
    size_t width = job->in->width;
    for (size_t row = task * PREPARE_ROWS; row < min_size(job->count, (task + 1) * PREPARE_ROWS);
         row++) {
        void *out[INPUT_FORMATS];
        for (int format = 0; format < INPUT_FORMATS; format++)
            out[format] =
                job->strides[format] ? job->inputs[format] + row * job->strides[format] : NULL;
        const float *values = row_at(job->in, row);
        if (job->norm.weights) {
            float *normed =
                out[INPUT_FLOATS] ? out[INPUT_FLOATS] : thread_scratch(job->cpu, thread);
            kernels->rms_norm(values, job->norm.weights->data, width, job->norm.epsilon, normed);
            values = normed;
        }
        if (out[INPUT_BLOCKS])
            kernels->quantize_blocks(values, width, out[INPUT_BLOCKS]);
        if (out[INPUT_SUPERBLOCKS])
            kernels->quantize_superblocks(values, width, out[INPUT_SUPERBLOCKS]);
    }
}

/* Some rows of one matrix, by some tokens. */
struct piece {
    const struct kernels *kernels;
    const struct projection *projection;
    size_t first_row, end_row, first_token, end_token;
    const uint8_t *inputs;
    size_t input_stride;
};

static float *output_at(const struct piece *piece, size_t token, size_t row) {
    return row_at(piece->projection->out, piece->projection->first_out_row + token) + row;
}

static void finish(const struct piece *piece, const float *sums, size_t token, size_t tokens,
                   size_t row, size_t rows) {
    const struct projection *projection = piece->projection;
    piece->kernels->finish(&(struct epilogue){
        .sums = sums,
        .bias = projection->bias ? projection->bias->data + row : NULL,
        .out = output_at(piece, token, row),
        .rows = tokens,
        .width = rows,
        .sum_stride = rows,
        .out_stride = projection->out->stride,
        .combine = projection->combine,
    });
}

static void multiply_float_piece(const struct piece *piece) {
    const struct matrix *matrix = piece->projection->matrix;
    _Alignas(64) float sums[FLOAT_TOKENS * FLOAT_ROWS];
    for (size_t row = piece->first_row; row < piece->end_row; row += FLOAT_ROWS) {
        size_t rows = min_size(FLOAT_ROWS, piece->end_row - row);
        for (size_t token = piece->first_token; token < piece->end_token; token += FLOAT_TOKENS) {
            size_t tokens = min_size(FLOAT_TOKENS, piece->end_token - token);
            piece->kernels->multiply_floats(&(struct float_product){
                .factors = (const void *)(piece->inputs + token * piece->input_stride),
                .factor_stride = piece->input_stride / sizeof(float),
                .rows = tokens,
                .depth = matrix->columns,
                .terms = matrix->panels + row * matrix->row_bytes,
                .type = matrix->type->id,
                .groups = rows / PANEL_ROWS,
                .group_stride = PANEL_ROWS * matrix->row_bytes,
                .depth_stride = PANEL_ROWS * matrix->type->block_bytes,
                .sums = sums,
                .sum_stride = rows,
            });
            finish(piece, sums, token, tokens, row, rows);
        }
    }
}

static void multiply_single_token(const struct piece *piece) {
    const struct matrix *matrix = piece->projection->matrix;
    size_t rows = piece->end_row - piece->first_row;
    _Alignas(64) float sums[MAX_TASK_ROWS];
    piece->kernels->for_type(matrix->type)
        ->multiply_one(matrix->type, matrix->panels + piece->first_row * matrix->row_bytes,
                       rows / PANEL_ROWS, matrix->columns / matrix->type->block_values,
                       piece->inputs + piece->first_token * piece->input_stride, sums);
    finish(piece, sums, piece->first_token, 1, piece->first_row, rows);
}

static void multiply_band(const struct piece *piece, size_t row, void *unpacked) {
    const struct matrix *matrix = piece->projection->matrix;
    const struct block_kernels *kernels = piece->kernels->for_type(matrix->type);
    const uint8_t *band = matrix->panels + row * matrix->row_bytes;
    size_t band_bytes = BAND_ROWS * matrix->row_bytes, chunks = matrix->columns / 32;
    size_t tiles = divide_up(piece->end_token - piece->first_token, kernels->tile_tokens);
    _Alignas(64) float sums[MAX_TILE_TOKENS * BAND_ROWS];
    /* The tiles share the work of fetching the next band. */
    struct tile tile = {.weights = unpacked,
                        .blocks = matrix->columns / matrix->type->block_values,
                        .input_stride = piece->input_stride,
                        .sums = sums,
                        .prefetch = band + band_bytes,
                        .prefetch_step = min_size(64, divide_up(band_bytes, tiles * chunks))};
    kernels->unpack(matrix->type, band, tile.blocks, unpacked);
    for (size_t token = piece->first_token; token < piece->end_token; token += tile.tokens) {
        tile.tokens = min_size(kernels->tile_tokens, piece->end_token - token);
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

static void multiply(const struct project_job *job, struct piece piece, int thread) {
    enum input_format format = format_of(piece.projection->matrix->type);
    piece.inputs = job->inputs[format];
    piece.input_stride = job->strides[format];
    if (format == INPUT_FLOATS)
        multiply_float_piece(&piece);
    else if (piece.end_token - piece.first_token == 1)
        multiply_single_token(&piece);
    else
        for (size_t row = piece.first_row; row < piece.end_row; row += BAND_ROWS)
            multiply_band(&piece, row, thread_scratch(job->cpu, thread));
}

/* A gated projection has no tasks of its own: it follows the one before it. */
static size_t task_count(const struct project_job *job, const struct projection *projection) {
    return projection->combine == COMBINE_GATE
               ? 0
               : divide_up(projection->matrix->rows, job->task_rows);
}

static void multiply_task(void *argument, size_t task, int thread) {
    const struct project_job *job = argument;
    struct piece piece = {.kernels = &job->cpu->kernels, .projection = job->projections};
    piece.first_token = task / job->tasks_in_run * job->run_tokens;
    piece.end_token = min_size(piece.first_token + job->run_tokens, job->count);
    for (task %= job->tasks_in_run; task >= task_count(job, piece.projection); piece.projection++)
        task -= task_count(job, piece.projection);
    piece.first_row = task * job->task_rows;
    piece.end_row = min_size(piece.first_row + job->task_rows,
                             round_up(piece.projection->matrix->rows, BAND_ROWS));
    multiply(job, piece, thread);
    if (++piece.projection < job->projections + job->projection_count &&
        piece.projection->combine == COMBINE_GATE)
        multiply(job, piece, thread);
}

static void plan_tasks(struct project_job *job) {
    const struct matrix *first = job->projections[0].matrix;
    size_t unit = job->strides[INPUT_FLOATS] ? FLOAT_ROWS : BAND_ROWS;
    size_t rows = job->count == 1 ? TASK_BYTES / first->row_bytes : 0;
    job->task_rows = min_size(round_up(max_size(rows, 1), unit), MAX_TASK_ROWS);
    for (size_t i = 0; i < job->projection_count; i++)
        job->tasks_in_run += task_count(job, &job->projections[i]);

    /* A multiple of every tile size, and never so short that unpacking dominates. */
    size_t longest = max_size(RUN_BYTES / job->strides[format_of(first->type)], 60);
    job->run_tokens = round_up(divide_up(job->count, divide_up(job->count, longest)), 12);
}

void cpu_project(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                 const struct projection *projections, size_t projection_count) {
    struct cpu *cpu = cpu_of(backend);
    struct project_job job = {cpu,  in,          count,
                              norm, projections, .projection_count = projection_count};
    for (size_t i = 0; i < projection_count; i++) {
        enum input_format format = format_of(projections[i].matrix->type);
        bool in_place = format == INPUT_FLOATS && !norm.weights;
        job.inputs[format] = in_place ? (uint8_t *)in->data : cpu->inputs[format].data;
        job.strides[format] =
            in_place ? in->stride * sizeof(float) : input_stride(format, in->width);
    }
    pool_run(cpu->pool, prepare_rows, &job, divide_up(count, PREPARE_ROWS));
    plan_tasks(&job);
    pool_run(cpu->pool, multiply_task, &job, divide_up(count, job.run_tokens) * job.tasks_in_run);
}
