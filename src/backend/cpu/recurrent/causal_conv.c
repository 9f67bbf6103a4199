/* A causal convolution of each channel. */
#include "backend/cpu/state.h"

/* Their weights and history stay in the first-level cache. */
#define TASK_CHANNELS ((size_t)256)

struct conv_job {
    const struct cpu *cpu;
    const struct causal_conv *conv;
    size_t parts;
};

/* With dilation, the positions of each remainder have a history of their own. */
static void conv_task(void *argument, size_t task, int thread) {
    (void)thread;
    const struct conv_job *job = argument;
    const struct causal_conv *conv = job->conv;
    const struct segment *segment = &job->cpu->batch->segments[task / job->parts];
    size_t first = task % job->parts * TASK_CHANNELS;
    float *histories = state_at(segment, conv->state) + first;
    struct convolution convolution = {.count = min_size(TASK_CHANNELS, conv->channels - first),
                                      .conv_weights = conv->weights->data + first,
                                      .bias = conv->bias ? conv->bias->data + first : NULL,
                                      .is_linear = conv->is_linear,
                                      .tap_count = conv->taps,
                                      .tap_stride = conv->weights->stride,
                                      .earlier_stride = conv->channels};
    for (size_t t = 0; t < segment->count; t++) {
        convolution.values = columns_at(conv->values, segment->first_row + t) + first;
        convolution.earlier = histories + (segment->position + t) % conv->dilation *
                                              convolution_floats(conv->channels, conv->taps, 1);
        for (size_t i = 0; i < convolution.count; i += 16)
            __builtin_prefetch(convolution.values + 4 * conv->values.rows->stride + i, 1);
        job->cpu->kernels.convolve(&convolution);
    }
}

void cpu_causal_conv(struct backend *backend, const struct causal_conv *conv) {
    struct conv_job job = {cpu_of(backend), conv, divide_up(conv->channels, TASK_CHANNELS)};
    pool_run(job.cpu->pool, conv_task, &job, job.cpu->batch->segment_count * job.parts);
}
