/* Operations on several residual streams. */
#include "backend/cpu/state.h"

#include "backend/cpu/scalar/formulas.h"

/* Of each stream. All of them, and their results, then stay in the first-level cache. */
#define TASK_COLUMNS ((size_t)512)

struct stream_job {
    const struct kernels *kernels;
    const void *operation;
    size_t parts; /* of a row */
};

static void mix_task(void *argument, size_t task, int thread) {
    (void)thread;
    const struct stream_job *job = argument;
    const struct stream_mix *mix = job->operation;
    size_t row = task / job->parts, first = task % job->parts * TASK_COLUMNS;
    size_t count = min_size(TASK_COLUMNS, mix->width - first);
    const float *weights = columns_at(mix->weights, row);
    const float *addend_weights = columns_at(mix->addend_weights, row);
    _Alignas(64) float sums[MAX_STREAMS][TASK_COLUMNS];
    for (size_t j = 0; j < mix->outputs; j++) {
        if (mix->addend)
            job->kernels->scale(row_at(mix->addend, row) + first, count,
                                mix->scale * (addend_weights ? addend_weights[j] : 1), sums[j]);
        else
            memset(sums[j], 0, count * sizeof(float));
        for (size_t i = 0; mix->in && i < mix->streams; i++) {
            const float *in = row_at(mix->in, row) + i * mix->width + first;
            if (weights)
                job->kernels->blend(in, count, weights[i * mix->outputs + j], 1, sums[j]);
            else if (mix->outputs == 1 || i == j)
                job->kernels->blend(in, count, mix->outputs == 1 ? mix->scale : 1, 1, sums[j]);
        }
    }
    for (size_t j = 0; j < mix->outputs; j++)
        memcpy(row_at(mix->out, row) + j * mix->width + first, sums[j], count * sizeof(float));
}

void cpu_mix_streams(struct backend *backend, const struct stream_mix *mix, size_t count) {
    struct stream_job job = {&cpu_of(backend)->kernels, mix, divide_up(mix->width, TASK_COLUMNS)};
    pool_run(cpu_of(backend)->pool, mix_task, &job, count * job.parts);
}

/* Divides each of a square matrix's rows, or with the strides swapped its columns, by its sum. */
static void divide_by_sums(float *matrix, size_t size, size_t line_stride, size_t stride,
                           float epsilon) {
    for (float *line = matrix; line < matrix + size * line_stride; line += line_stride) {
        float sum = 0;
        for (size_t i = 0; i < size; i++)
            sum += line[i * stride];
        for (size_t i = 0; i < size; i++)
            line[i * stride] /= sum + epsilon;
    }
}

static void weights_task(void *argument, size_t row, int thread) {
    (void)thread;
    const struct stream_job *job = argument;
    const struct hyper_weights *hyper = job->operation;
    size_t streams = hyper->streams;
    float *weights = row_at(hyper->logits, row), *matrix = weights + 2 * streams;
    for (size_t i = 0; i < hyper->biases->width; i++) {
        size_t kind = min_size(i / streams, 2);
        float logit = weights[i] * hyper->scales->data[kind] + hyper->biases->data[i];
        weights[i] = kind == 0   ? times_sigmoid(1, logit) + hyper->epsilon
                     : kind == 1 ? times_sigmoid(2, logit)
                                 : logit;
    }
    if (hyper->scales->width == 1)
        return;
    for (float *line = matrix; line < matrix + streams * streams; line += streams) {
        float sum =
            job->kernels->exp_sum(line, streams, job->kernels->maximum(line, streams), line);
        for (size_t i = 0; i < streams; i++)
            line[i] = line[i] / sum + hyper->epsilon;
    }
    for (size_t round = 0; round < hyper->sinkhorn_rounds; round++) {
        if (round)
            divide_by_sums(matrix, streams, streams, 1, hyper->epsilon);
        divide_by_sums(matrix, streams, 1, streams, hyper->epsilon);
    }
}

void cpu_hyper_weights(struct backend *backend, const struct hyper_weights *hyper, size_t count) {
    struct stream_job job = {&cpu_of(backend)->kernels, hyper, 1};
    pool_run(cpu_of(backend)->pool, weights_task, &job, count);
}

static void match_task(void *argument, size_t task, int thread) {
    (void)thread;
    const struct stream_job *job = argument;
    const struct stream_match *match = job->operation;
    size_t row = task / job->parts, stream = task % job->parts;
    const float *first = row_at(match->first, row) + stream * match->width;
    const float *second = row_at(match->second, row) + stream * match->width;
    float sums[REDUCTION_LANES] = {0};
    for (size_t i = 0; i < match->width; i += REDUCTION_LANES)
        for (size_t lane = 0; lane < REDUCTION_LANES; lane++)
            sums[lane] += first[i + lane] * second[i + lane];
    float product = tree_sum(sums) / sqrtf((float)match->width);
    float root = sqrtf(fabsf(product) < 1e-6f ? 1e-6f : fabsf(product));
    row_at(match->out, row)[stream] = times_sigmoid(1, product < 0 ? -root : root);
}

void cpu_match_streams(struct backend *backend, const struct stream_match *match, size_t count) {
    struct stream_job job = {&cpu_of(backend)->kernels, match, match->streams};
    pool_run(cpu_of(backend)->pool, match_task, &job, count * job.parts);
}
