/* Rows of floats, and what moves between them. */
#include "backend/cpu/state.h"

#include "backend/cpu/scalar/formulas.h"

#define NORM_ADD_ROWS ((size_t)8)

static size_t rows_bytes(const struct rows *rows) {
    return rows->count * rows->stride * sizeof(float);
}

struct rows *cpu_rows_new(struct backend *backend, size_t count, size_t width, quern_error *error) {
    (void)backend;
    struct rows *rows = mem_alloc(1, sizeof *rows, error);
    if (!rows)
        return NULL;
    /* A whole band, so that matmuls need no partial stores. An odd number of cache lines keeps a
     * column from falling into one cache set. */
    *rows = (struct rows){NULL, count, width, round_up(width, BAND_ROWS) + 16};
    rows->data = pages_alloc(rows_bytes(rows), error);
    if (rows->data)
        return rows;
    free(rows);
    return NULL;
}

void cpu_rows_free(struct rows *rows) {
    if (rows)
        pages_free(rows->data, rows_bytes(rows));
    free(rows);
}

void cpu_rows_write(struct rows *rows, size_t row, const float *values) {
    memcpy(row_at(rows, row), values, rows->width * sizeof(float));
}

void cpu_rows_copy(struct rows *to, const struct rows *from) {
    memcpy(to->data, from->data, rows_bytes(from));
}

const float *cpu_rows_read(const struct rows *rows, size_t row) {
    return row_at(rows, row);
}

void cpu_keep_output_rows(struct backend *backend, struct rows *rows) {
    const struct batch *batch = cpu_of(backend)->batch;
    for (size_t i = 0; i < batch->output_count; i++)
        if (batch->output_rows[i] != i)
            cpu_rows_write(rows, i, row_at(rows, batch->output_rows[i]));
}

/* The weights are those from `first` on. */
static void apply_norm_from(const struct kernels *kernels, struct norm norm, size_t first,
                            const float *values, size_t count, float *out) {
    if (norm.type == NORM_BARE)
        kernels->rms_norm(values, NULL, count, norm.epsilon, out);
    else if (!norm.weights)
        memmove(out, values, count * sizeof(float));
    else if (norm.type == NORM_LAYER)
        kernels->layer_norm(values, norm.weights->data + first,
                            norm.bias ? norm.bias->data + first : NULL, count, norm.epsilon, out);
    else
        kernels->rms_norm(values, norm.weights->data + first, count, norm.epsilon, out);
}

void apply_norm(const struct kernels *kernels, struct norm norm, const float *values, size_t count,
                float *out) {
    apply_norm_from(kernels, norm, 0, values, count, out);
}

struct norm_add_job {
    const struct cpu *cpu;
    const struct norm_add *norm_add;
    size_t count;
};

static void norm_add_rows(void *argument, size_t task, int thread) {
    const struct norm_add_job *job = argument;
    const struct kernels *kernels = &job->cpu->kernels;
    const struct norm_add *norm_add = job->norm_add;
    size_t width = norm_add_width(norm_add), norm_width = norm_add_part(norm_add);
    size_t weights = norm_add->norm.weights ? norm_add->norm.weights->width : norm_width;
    for (size_t row = task * NORM_ADD_ROWS; row < min_size(job->count, (task + 1) * NORM_ADD_ROWS);
         row++) {
        const float *in = row_at(norm_add->in, row) + norm_add->first_column;
        float *out = row_at(norm_add->out, norm_add->first_out_row + row);
        for (size_t i = 0; i < width; i += norm_width) {
            float gate = norm_add->gates
                             ? row_at(norm_add->gates, row)[norm_add->part ? i / norm_width : 0]
                             : 1;
            if (norm_add->gates && norm_add->gate_activation)
                gate = times_sigmoid(1, gate);
            float *normed = norm_add->add ? thread_scratch(job->cpu, thread) : out + i;
            apply_norm_from(kernels, norm_add->norm, i % weights, in + i, norm_width, normed);
            if (norm_add->add)
                kernels->blend(normed, norm_width, gate * norm_add->scale, norm_add->scale,
                               out + i);
            else if (gate * norm_add->scale != 1)
                kernels->scale(normed, norm_width, gate * norm_add->scale, out + i);
        }
    }
}

void cpu_norm_add(struct backend *backend, const struct norm_add *norm_add, size_t count) {
    struct norm_add_job job = {cpu_of(backend), norm_add, count};
    pool_run(job.cpu->pool, norm_add_rows, &job, divide_up(count, NORM_ADD_ROWS));
}
