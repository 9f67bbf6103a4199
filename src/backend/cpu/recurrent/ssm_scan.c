/* Mamba-2's scan. Prompts take the same steps as single tokens, a head at a time. */
#include "backend/cpu/state.h"

#include "backend/cpu/scalar/formulas.h"

struct scan_job {
    const struct cpu *cpu;
    const struct ssm_scan *scan;
};

static void scan_tokens(const struct scan_job *job, float *state, size_t head, size_t first_row,
                        size_t tokens) {
    const struct kernels *kernels = &job->cpu->kernels;
    const struct ssm_scan *scan = job->scan;
    const struct ssm_shape *shape = &scan->shape;
    size_t size = shape->head_size, inner = shape->heads * size, stride = scan->inputs->stride;
    const float *gates = row_at(scan->inputs, first_row) + head * size;
    const float *b = row_at(scan->inputs, first_row) + 2 * inner +
                     head / (shape->heads / shape->groups) * shape->state_size;
    float decays[SCAN_TOKENS], time_steps[SCAN_TOKENS];
    const struct delta_steps steps = {.rule = RULE_ADDITIVE,
                                      .state = state,
                                      .size = shape->state_size,
                                      .channels = size,
                                      .tokens = tokens,
                                      .queries = b + shape->groups * shape->state_size,
                                      .keys = b,
                                      .values = gates + inner,
                                      .decays = decays,
                                      .betas = time_steps,
                                      .out = row_at(scan->out, first_row) + head * size,
                                      .query_stride = stride,
                                      .key_stride = stride,
                                      .value_stride = stride,
                                      .out_stride = scan->out->stride};
    for (size_t t = 0; t < tokens; t++) {
        for (size_t i = t * stride; i < t * stride + size; i += 16) {
            __builtin_prefetch(steps.values + i, 0, 2);
            __builtin_prefetch(gates + i, 0, 2);
        }
        float raw = row_at(scan->inputs, first_row + t)[inner + ssm_channels(shape) + head];
        time_steps[t] = softplus(raw + scan->step_biases->data[head]);
        decays[t] = reference_exp(scan->decays->data[head] * time_steps[t]);
    }
    kernels->delta_rule(&steps);
    for (size_t t = 0; t < tokens; t++)
        kernels->blend(steps.values + t * stride, size, scan->skips->data[head], 1,
                       steps.out + t * steps.out_stride);
    kernels->finish(&(struct epilogue){.sums = gates,
                                       .out = steps.out,
                                       .rows = tokens,
                                       .width = size,
                                       .sum_stride = stride,
                                       .out_stride = steps.out_stride,
                                       .combine = COMBINE_MULTIPLY,
                                       .activation = ACTIVATION_SILU});
}

static void head_task(void *argument, size_t task, int thread) {
    (void)thread;
    const struct scan_job *job = argument;
    const struct ssm_shape *shape = &job->scan->shape;
    const struct segment *segment = &job->cpu->batch->segments[task / shape->heads];
    size_t head = task % shape->heads;
    float *state =
        row_at(segment->state, job->scan->layer) + head * shape->head_size * shape->state_size;
    for (size_t first = 0; first < segment->count; first += SCAN_TOKENS)
        scan_tokens(job, state, head, segment->first_row + first,
                    min_size(SCAN_TOKENS, segment->count - first));
}

void cpu_ssm_scan(struct backend *backend, const struct ssm_scan *scan) {
    struct scan_job job = {cpu_of(backend), scan};
    pool_run(job.cpu->pool, head_task, &job, job.cpu->batch->segment_count * scan->shape.heads);
}
