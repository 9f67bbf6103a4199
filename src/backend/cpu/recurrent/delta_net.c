/* The gated delta net and KDA. Prompts take the same steps as single tokens, a head at a time. */
#include "backend/cpu/recurrent/delta_journal.h"

#include "backend/cpu/scalar/formulas.h"

#include <stdatomic.h>

/* What KDA adds to the squared length of a query or a key. */
#define KDA_EPSILON 1e-6f
#define TENTATIVE_CHANNELS ((size_t)64)

_Static_assert((SCAN_TOKENS + TENTATIVE_CHANNELS * MAX_JOURNAL_HEAD_SIZE) * sizeof(float) <=
                   RECURRENCE_THREAD_BYTES,
               "a thread has room for a part of a state");

struct delta_job {
    const struct cpu *cpu;
    const struct delta_net *net;
    /* With more threads than heads, a task is a slice of a head's value channels. */
    size_t slices;
    atomic_uchar *slices_done; /* for each head of each segment, if there are several slices */
};

/* Where a head lies, among all those of queries, keys and values: in the inputs, or in the weights
 * of their convolution. */
static struct columns head_in(const struct delta_net *net, size_t head, bool weights) {
    size_t kind = net->apart[0] ? head / net->shape.key_heads : 0;
    size_t first = (head - kind * net->shape.key_heads) * net->shape.head_size;
    if (weights)
        return (struct columns){kind ? net->apart_weights[kind - 1] : net->conv_weights, first};
    return (struct columns){kind ? net->apart[kind - 1] : net->inputs, first};
}

/* Where the tentative tokens of a segment start. */
static size_t tentative_row(const struct segment *segment) {
    return segment->first_row + segment->count - segment->tentative;
}

static struct delta_entry entry_of(const struct delta_net *net, const struct segment *segment,
                                   size_t row) {
    return delta_entry_at(&net->shape, net->journal, segment->state,
                          segment->journal_token + row - tentative_row(segment), net->layer);
}

/* Makes the convolution go on with a copy of its earlier inputs. */
static void detach(struct convolution *convolution, float *copy) {
    for (size_t tap = 0; tap + 1 < convolution->tap_count; tap++)
        memcpy(copy + tap * convolution->count,
               convolution->earlier + tap * convolution->earlier_stride,
               convolution->count * sizeof(float));
    convolution->earlier = copy;
    convolution->earlier_stride = convolution->count;
}

/* A task is one segment's queries, keys or values for one head. */
static void convolve_task(void *argument, size_t task, int thread) {
    const struct delta_job *job = argument;
    const struct kernels *kernels = &job->cpu->kernels;
    const struct delta_net *net = job->net;
    const struct delta_shape *shape = &net->shape;
    size_t size = shape->head_size, channels = delta_channels(shape), heads = channels / size;
    const struct segment *segment = &job->cpu->batch->segments[task / heads];
    size_t head = task % heads;
    float *earlier = row_at(segment->state, net->layer) + shape->value_heads * size * size;
    struct convolution convolution = {.count = size,
                                      .conv_weights = columns_at(head_in(net, head, true), 0),
                                      .earlier = earlier + head * size,
                                      .tap_count = shape->conv_size,
                                      .tap_stride = net->conv_weights->stride,
                                      .earlier_stride = channels};
    /* Keys get a length of 1, and queries of 1 / sqrt(size). */
    float shrink = head < shape->key_heads ? 1 / (float)size : 1 / sqrtf((float)size);
    float epsilon = net->apart[0] ? KDA_EPSILON : net->norm.epsilon;
    struct columns inputs = head_in(net, head, false);
    for (size_t row = segment->first_row; row < segment->first_row + segment->count; row++) {
        float *values = convolution.values = columns_at(inputs, row);
        for (size_t i = 0; i < size; i += 16)
            __builtin_prefetch(values + 4 * inputs.rows->stride + i, 1);
        if (row == tentative_row(segment))
            detach(&convolution, thread_scratch(job->cpu, thread));
        if (row >= tentative_row(segment))
            memcpy(entry_of(net, segment, row).inputs + head * size, values, size * sizeof *values);
        kernels->convolve(&convolution);
        if (head < 2 * shape->key_heads) {
            kernels->rms_norm(values, NULL, size, epsilon / (float)size, values);
            kernels->scale(values, size, shrink, values);
        }
        if (row >= tentative_row(segment))
            memcpy(entry_of(net, segment, row).convolved + head * size, values,
                   size * sizeof *values);
    }
}

/* KDA's decays for one token's head, and then their products with its key. */
static void find_decays(const struct delta_job *job, size_t head, size_t row, const float *key,
                        float *out) {
    const struct kernels *kernels = &job->cpu->kernels;
    const struct delta_net *net = job->net;
    size_t size = net->shape.head_size;
    float rate = net->decays->data[head];
    struct epilogue step = {.sums = row_at(net->alphas, row) + head * size,
                            .bias = net->step_biases->data + head * size,
                            .out = out,
                            .rows = 1,
                            .width = size};
    kernels->finish(&step);
    step.sums = out;
    step.bias = NULL;
    if (net->min_log_decay != 0) {
        kernels->scale(out, size, -rate, out);
        step.activation = ACTIVATION_SIGMOID;
        step.factors = &net->min_log_decay;
        kernels->finish(&step);
    }
    for (size_t i = 0; net->min_log_decay == 0 && i < size; i++)
        out[i] = rate * softplus(out[i]);
    kernels->exp_sum(out, size, 0, out);
    memcpy(out + size, key, size * sizeof *key);
    kernels->finish(&(struct epilogue){
        .sums = out, .out = out + size, .rows = 1, .width = size, .combine = COMBINE_MULTIPLY});
}

/* Takes the steps on a copy of the state, in parts that stay in the first-level cache. */
static void step_tentatively(const struct kernels *kernels, struct delta_steps steps, float *copy) {
    const float *state = steps.state;
    steps.state = copy;
    steps.is_slice = true;
    for (size_t left = steps.channels; left; left -= steps.channels) {
        steps.channels = min_size(left, TENTATIVE_CHANNELS);
        memcpy(copy, state, steps.channels * steps.size * sizeof *copy);
        kernels->delta_rule(&steps);
        state += steps.channels * steps.size;
        steps.values += steps.channels;
        steps.out += steps.channels;
    }
}

static void step_slice(const struct delta_job *job, const struct segment *segment, size_t head,
                       size_t slice, size_t first_row, size_t tokens, float *decays) {
    const struct kernels *kernels = &job->cpu->kernels;
    const struct delta_net *net = job->net;
    size_t size = net->shape.head_size, key_heads = net->shape.key_heads;
    size_t first = size / 16 * slice / job->slices * 16;
    size_t end = size / 16 * (slice + 1) / job->slices * 16;
    size_t key_head = key_head_of(&net->shape, head);
    float *state = row_at(segment->state, net->layer) + head * size * size;
    struct columns queries = head_in(net, key_head, false),
                   keys = head_in(net, key_heads + key_head, false);
    struct columns values = head_in(net, 2 * key_heads + head, false);
    float betas[SCAN_TOKENS];
    struct delta_steps steps = {.rule = net->apart[0] ? RULE_CHANNEL_DELTA : RULE_DELTA,
                                .state = state + first * size,
                                .size = size,
                                .channels = end - first,
                                .tokens = tokens,
                                .queries = columns_at(queries, first_row),
                                .keys = columns_at(keys, first_row),
                                .values = columns_at(values, first_row) + first,
                                .decays = decays,
                                .betas = betas,
                                .out = row_at(net->out, first_row) + head * size + first,
                                .query_stride = queries.rows->stride,
                                .key_stride = keys.rows->stride,
                                .value_stride = values.rows->stride,
                                .out_stride = net->out->stride,
                                .decay_stride = 2 * size,
                                .is_slice = job->slices > 1};
    for (size_t t = 0; t < tokens; t++) {
        for (size_t i = 0; i < size; i += 16) {
            __builtin_prefetch(steps.queries + t * steps.query_stride + i, 0, 2);
            __builtin_prefetch(steps.keys + t * steps.key_stride + i, 0, 2);
            __builtin_prefetch(steps.values + t * steps.value_stride + i, 0, 2);
        }
        if (steps.rule == RULE_CHANNEL_DELTA) {
            find_decays(job, head, first_row + t, steps.keys + t * steps.key_stride,
                        decays + t * steps.decay_stride);
        } else {
            float alpha = row_at(net->alphas, first_row + t)[head] + net->step_biases->data[head];
            decays[t] = reference_exp(net->decays->data[head] * softplus(alpha));
        }
        betas[t] = times_sigmoid(1, row_at(net->betas, first_row + t)[head]);
    }
    if (first_row < tentative_row(segment)) {
        kernels->delta_rule(&steps);
        return;
    }
    for (size_t t = 0; !slice && t < tokens; t++) {
        struct delta_entry entry = entry_of(net, segment, first_row + t);
        entry.decays[head] = decays[t];
        entry.betas[head] = betas[t];
    }
    step_tentatively(kernels, steps, decays + SCAN_TOKENS);
}

static void norm_and_gate(const struct delta_job *job, size_t head, size_t first_row,
                          size_t tokens) {
    const struct kernels *kernels = &job->cpu->kernels;
    const struct delta_net *net = job->net;
    size_t size = net->shape.head_size, stride = net->out->stride;
    float *out = row_at(net->out, first_row) + head * size;
    for (size_t t = 0; t < tokens; t++)
        apply_norm(kernels, net->norm, out + t * stride, size, out + t * stride);
    kernels->finish(&(struct epilogue){.sums = row_at(net->gates, first_row) + head * size,
                                       .out = out,
                                       .rows = tokens,
                                       .width = size,
                                       .sum_stride = net->gates->stride,
                                       .out_stride = stride,
                                       .combine = COMBINE_MULTIPLY,
                                       .activation = net->sigmoid_gates ? ACTIVATION_SIGMOID
                                                                        : ACTIVATION_SILU});
}

static void slice_task(void *argument, size_t task, int thread) {
    const struct delta_job *job = argument;
    const struct delta_shape *shape = &job->net->shape;
    size_t index = task / job->slices, head = index % shape->value_heads;
    const struct segment *segment = &job->cpu->batch->segments[index / shape->value_heads];
    size_t end = segment->first_row + segment->count, border = tentative_row(segment);
    for (size_t row = segment->first_row, tokens; row < end; row += tokens) {
        tokens = min_size(SCAN_TOKENS, (row < border ? border : end) - row);
        step_slice(job, segment, head, task % job->slices, row, tokens,
                   thread_scratch(job->cpu, thread));
        if (job->slices == 1)
            norm_and_gate(job, head, row, tokens);
    }
    /* The norm needs the whole head. The last slice to end applies it, which saves a barrier. */
    if (job->slices > 1 && atomic_fetch_add(&job->slices_done[index], 1) == job->slices - 1)
        norm_and_gate(job, head, segment->first_row, segment->count);
}

void cpu_delta_net(struct backend *backend, const struct delta_net *net) {
    const struct cpu *cpu = cpu_of(backend);
    size_t segments = cpu->batch->segment_count, heads = segments * net->shape.value_heads;
    size_t threads = (size_t)pool_size(cpu->pool);
    atomic_uchar slices_done[POOL_MAX_THREADS];
    struct delta_job job = {.cpu = cpu,
                            .net = net,
                            .slices =
                                min_size(divide_up(threads, heads), net->shape.head_size / 16),
                            .slices_done = slices_done};
    for (size_t i = 0; job.slices > 1 && i < heads; i++)
        atomic_init(&slices_done[i], 0);
    pool_run(cpu->pool, convolve_task, &job,
             segments * delta_channels(&net->shape) / net->shape.head_size);
    pool_run(cpu->pool, slice_task, &job, heads * job.slices);
}
