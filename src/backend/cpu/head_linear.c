/* Matmuls with a matrix for each head. A task prepares its own inputs, which no other head reads.
 */
#include "backend/cpu/matmul_task.h"

#define RUN_TOKENS ((size_t)96)
#define TASKS_PER_THREAD 4

_Static_assert(HEAD_LINEAR_ROWS % BAND_ROWS == 0, "a band must not reach into the next head");

struct head_job {
    const struct cpu *cpu;
    const struct head_linear *linear;
    size_t count, runs, parts, part_rows; /* the parts are of each NUMA node's share */
};

size_t head_linear_thread_bytes(const struct matmul_needs *needs, size_t columns) {
    size_t stride = 0;
    for (enum input_format format = 0; format < INPUT_FORMATS; format++)
        stride = max_size(
            stride, min_size(max_size(needs->expert_stride[format], needs->input_stride[format]),
                             input_stride(format, round_up(columns, MAX_BLOCK_VALUES))));
    return round_up(needs->thread_bytes, 64) + RUN_TOKENS * stride;
}

static void head_task(void *argument, size_t task, int thread) {
    const struct head_job *job = argument;
    const struct head_linear *linear = job->linear;
    const struct matrix *matrix = linear->matrix;
    size_t part = task % job->parts, first = task / job->parts % job->runs * RUN_TOKENS;
    size_t head = task / job->parts / job->runs % linear->heads;
    size_t node = task / job->parts / job->runs / linear->heads;
    size_t tokens = min_size(RUN_TOKENS, job->count - first);
    size_t share_rows = cpu_matrix_of(matrix)->share_rows;
    size_t row = node * share_rows + part * job->part_rows;
    size_t end = min_size(min_size(row + job->part_rows, (node + 1) * share_rows), matrix->rows);
    if (row >= end)
        return;

    uint8_t *scratch = thread_scratch(job->cpu, thread);
    uint8_t *inputs = scratch + round_up(job->cpu->needs.thread_bytes, 64);
    size_t stride = input_stride(format_of(matrix), matrix->columns);
    struct rows out = *linear->out;
    out.data = row_at(&out, first) + head * linear->out_step;
    for (size_t t = 0; t < tokens; t++) {
        const float *in = row_at(linear->in, first + t) + head * linear->in_step;
        for (size_t i = 0; t + 4 < tokens && i < matrix->columns; i += 16)
            __builtin_prefetch(in + 4 * linear->in->stride + i);
        prepare_input(&job->cpu->kernels, format_of(matrix), in, matrix->columns,
                      inputs + t * stride);
        if (!row)
            memcpy(row_at(&out, t) + matrix->rows, in + matrix->columns,
                   linear->carried * sizeof *in);
    }
    matmul_task_run(&(struct matmul_task){.kernels = &job->cpu->kernels,
                                          .matmul = &(struct matmul){.matrix = matrix, .out = &out},
                                          .first_row = row,
                                          .end_row = end,
                                          .run = {head, 0, tokens},
                                          .inputs = inputs,
                                          .input_stride = stride},
                    scratch);
}

void cpu_head_linear(struct backend *backend, const struct head_linear *linear, size_t count) {
    const struct cpu *cpu = cpu_of(backend);
    struct head_job job = {
        .cpu = cpu, .linear = linear, .count = count, .runs = divide_up(count, RUN_TOKENS)};
    size_t rows = cpu_matrix_of(linear->matrix)->share_rows;
    size_t whole = pool_numa_nodes(cpu->pool) * linear->heads * job.runs;
    size_t wanted = divide_up(TASKS_PER_THREAD * (size_t)pool_size(cpu->pool), whole);
    job.part_rows = min_size(round_up(divide_up(rows, wanted), FLOAT_ROWS), MAX_JOINED_ROWS);
    job.parts = divide_up(rows, job.part_rows);
    pool_run(cpu->pool, head_task, &job, whole * job.parts);
}
