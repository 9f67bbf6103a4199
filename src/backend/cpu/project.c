/* Matrix products: prepares the input once, and shares the outputs among threads. */
#include "backend/cpu/piece.h"

#include <string.h>

enum {
    /* Rows that one task normalises and quantizes. */
    PREPARE_ROWS = 8,
    /* A run of tokens is as long as keeps its inputs in the second-level cache. */
    RUN_BYTES = 384 << 10,
    /* For one token, a task is this much of the weights: a few microseconds. */
    TASK_BYTES = 32 << 10,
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
        /* A row of an embedding passes through a thread's memory twice. */
        size_t columns = tensors[i]->shape[0], bytes = 2 * columns * sizeof(float);
        size_t *widest = tensors[i]->shape[2] > 1 ? needs.expert_stride : needs.input_stride;
        widest[format] = max_size(widest[format], input_stride(format, columns));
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
    bool to_experts; /* each row is prepared once, and copied to each of its choices */

    /* Of the prepared input; the stride is 0 for a format that nothing reads. */
    uint8_t *inputs[INPUT_FORMATS];
    size_t strides[INPUT_FORMATS];
    size_t task_rows, run_tokens, tasks_in_run;
};

/* Plain floats are read where they lie. */
static bool is_in_place(const struct project_job *job, enum input_format format) {
    return format == INPUT_FLOATS && !job->norm.weights && !job->to_experts;
}

static void prepare_row(const struct project_job *job, size_t row, int thread) {
    const struct kernels *kernels = &job->cpu->kernels;
    const struct choices *choices = &job->cpu->choices;
    const uint32_t *places = job->to_experts ? choices->of_rows + row * choices->used : NULL;
    size_t width = job->projections->matrix->columns, place = places ? places[0] : row;
    void *out[INPUT_FORMATS] = {0};
    for (enum input_format format = 0; format < INPUT_FORMATS; format++)
        if (job->strides[format] && !is_in_place(job, format))
            out[format] = job->inputs[format] + place * job->strides[format];
    const float *values = row_at(job->in, row);
    if (job->norm.weights || out[INPUT_FLOATS]) {
        float *normed = out[INPUT_FLOATS] ? out[INPUT_FLOATS] : thread_scratch(job->cpu, thread);
        apply_norm(kernels, job->norm, values, width, normed);
        values = normed;
    }
    if (out[INPUT_BLOCKS])
        kernels->quantize_blocks(values, width, out[INPUT_BLOCKS]);
    if (out[INPUT_SUPERBLOCKS])
        kernels->quantize_superblocks(values, width, out[INPUT_SUPERBLOCKS]);
    for (enum input_format format = 0; places && format < INPUT_FORMATS; format++)
        for (size_t i = 1; out[format] && i < choices->used; i++)
            memcpy(job->inputs[format] + places[i] * job->strides[format], out[format],
                   job->strides[format]);
}

static void prepare_task(void *argument, size_t task, int thread) {
    const struct project_job *job = argument;
    for (size_t row = task * PREPARE_ROWS; row < min_size(job->count, (task + 1) * PREPARE_ROWS);
         row++)
        prepare_row(job, row, thread);
}

static void prepare_inputs(struct project_job *job) {
    for (size_t i = 0; i < job->projection_count; i++) {
        const struct matrix *matrix = job->projections[i].matrix;
        enum input_format format = format_of(matrix->type);
        bool in_place = is_in_place(job, format);
        job->inputs[format] = in_place ? (uint8_t *)job->in->data : job->cpu->inputs[format].data;
        job->strides[format] =
            in_place ? job->in->stride * sizeof(float) : input_stride(format, matrix->columns);
    }
    pool_run(job->cpu->pool, prepare_task, job, divide_up(job->count, PREPARE_ROWS));
}

/* Part `part` of a projection's rows. */
static struct piece piece_of(const struct project_job *job, const struct projection *projection,
                             size_t part, struct run run) {
    enum input_format format = format_of(projection->matrix->type);
    size_t rows = round_up(projection->matrix->rows, BAND_ROWS);
    return (struct piece){.kernels = &job->cpu->kernels,
                          .projection = projection,
                          .first_row = part * job->task_rows,
                          .end_row = min_size((part + 1) * job->task_rows, rows),
                          .run = run,
                          .inputs = job->inputs[format],
                          .input_stride = job->strides[format]};
}

/* Such a projection has no tasks of its own: each task of the one before it goes on to it. */
static bool follows(const struct project_job *job, size_t index) {
    return index && index < job->projection_count &&
           job->projections[index].combine == COMBINE_MULTIPLY;
}

static size_t task_count(const struct project_job *job, size_t index) {
    return follows(job, index) ? 0
                               : divide_up(job->projections[index].matrix->rows, job->task_rows);
}

static struct run run_at(const struct project_job *job, size_t index) {
    if (job->to_experts)
        return job->cpu->choices.runs[index];
    return (struct run){0, index * job->run_tokens,
                        min_size((index + 1) * job->run_tokens, job->count)};
}

static void multiply_task(void *argument, size_t task, int thread) {
    const struct project_job *job = argument;
    struct run run = run_at(job, task / job->tasks_in_run);
    size_t index = 0, part = task % job->tasks_in_run;
    for (; part >= task_count(job, index); index++)
        part -= task_count(job, index);
    do {
        struct piece piece = piece_of(job, &job->projections[index], part, run);
        piece_multiply(&piece, thread_scratch(job->cpu, thread));
    } while (follows(job, ++index));
}

/* Tasks of about `rows` rows. */
static void plan_tasks(struct project_job *job, size_t rows) {
    size_t unit = job->strides[INPUT_FLOATS] ? FLOAT_ROWS : BAND_ROWS;
    job->task_rows = min_size(round_up(max_size(rows, 1), unit), MAX_PIECE_ROWS);
    for (size_t i = 0; i < job->projection_count; i++)
        job->tasks_in_run += task_count(job, i);
}

void cpu_project(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                 const struct projection *projections, size_t projection_count) {
    struct project_job job = {
        cpu_of(backend), in, count, norm, projections, .projection_count = projection_count};
    const struct matrix *first = projections->matrix;
    prepare_inputs(&job);
    plan_tasks(&job, count == 1 ? TASK_BYTES / first->row_bytes : 0);
    /* A multiple of every tile size, and never so short that unpacking dominates. */
    size_t longest = max_size(RUN_BYTES / job.strides[format_of(first->type)], 60);
    job.run_tokens = round_up(divide_up(count, divide_up(count, longest)), 12);
    pool_run(job.cpu->pool, multiply_task, &job,
             divide_up(count, job.run_tokens) * job.tasks_in_run);
}

void cpu_project_to_experts(struct backend *backend, const struct rows *in, size_t count,
                            struct norm norm, const struct projection *projections,
                            size_t projection_count) {
    struct project_job job = {cpu_of(backend),   in, count, norm, projections, projection_count,
                              .to_experts = true};
    prepare_inputs(&job);
    plan_tasks(&job, TASK_BYTES / projections->matrix->row_bytes);
    pool_run(job.cpu->pool, multiply_task, &job, job.cpu->choices.run_count * job.tasks_in_run);
}

/* A task owns some outputs of every row, so that it can add the experts in order. */
static void sum_experts_task(void *argument, size_t task, int thread) {
    const struct project_job *job = argument;
    const struct choices *choices = &job->cpu->choices;
    struct piece piece = piece_of(job, job->projections, task, choices->runs[0]);
    piece.choices = choices;
    for (size_t row = 0; row < job->count / choices->used; row++)
        memset(row_at(job->projections->out, row) + piece.first_row, 0,
               (piece.end_row - piece.first_row) * sizeof(float));
    for (size_t i = 0; i < choices->run_count; i++) {
        piece.run = choices->runs[i];
        piece_multiply(&piece, thread_scratch(job->cpu, thread));
    }
}

void cpu_project_from_experts(struct backend *backend, const struct rows *in,
                              const struct projection *projection) {
    const struct cpu *cpu = cpu_of(backend);
    struct project_job job = {cpu, in, cpu->choices.runs[cpu->choices.run_count - 1].end,
                              .projections = projection, .projection_count = 1};
    prepare_inputs(&job);
    plan_tasks(&job, projection->matrix->rows / (4 * (size_t)pool_size(cpu->pool)));
    pool_run(cpu->pool, sum_experts_task, &job, job.tasks_in_run);
}
