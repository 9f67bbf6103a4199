/* The gated delta net. Only the rule itself goes token by token. */
#ifndef QUERN_BACKEND_GPU_KERNELS_DELTA_NET_CUH
#define QUERN_BACKEND_GPU_KERNELS_DELTA_NET_CUH

#include "backend/gpu/kernels/common.cuh"

DEVICE int channel_count(const delta_arguments &job) {
    return (2 * job.key_heads + job.value_heads) * job.head_size;
}

/* The convolution's inputs from before the segment, as [tap][channel]. */
DEVICE float *earlier_inputs(const delta_arguments &job, const gpu_segment &segment) {
    return row_of(segment.state, job.layer) +
           (size_t)job.value_heads * job.head_size * job.head_size;
}

/* `token` counts from the segment's first, and is negative for an earlier one. */
DEVICE float input_at(const delta_arguments &job, const gpu_segment &segment, int token,
                      int channel) {
    return token >= 0
               ? row_of(job.inputs, segment.first_row + token)[channel]
               : earlier_inputs(
                     job, segment)[(job.tap_count - 1 + token) * channel_count(job) + channel];
}

/* A team for each head of each row, be it of queries, keys or values. */
KERNEL(1) convolve(delta_arguments job) {
    int heads = 2 * job.key_heads + job.value_heads, size = job.head_size;
    team_work work = work_of_team(job.rows * heads);
    int row = work.item / heads, head = work.item % heads, value_head = head - 2 * job.key_heads;
    const gpu_segment &segment = job.segments[job.row_segments[row]];
    float *out = job.mixed + (size_t)work.item * size, squares = 0;
    for (int i = work.lane; i < size && !work.is_spare; i += TEAM) {
        float sum = 0;
        for (int tap = 0; tap < job.tap_count; tap++)
            sum += row_of(job.conv_weights, tap)[head * size + i] *
                   input_at(job, segment, row - segment.first_row + tap + 1 - job.tap_count,
                            head * size + i);
        out[i] = sum * sigmoid(sum);
        squares += out[i] * out[i];
    }
    squares = join<SUM, TEAM>(squares) + job.norm.epsilon;
    if (work.is_spare)
        return;
    /* Keys get a length of 1, and queries of 1 / sqrt(size). */
    float factor = 1 / sqrtf(head < job.key_heads ? squares * (float)size : squares);
    for (int i = work.lane; i < size && value_head < 0; i += TEAM)
        out[i] *= factor;
    if (value_head >= 0 && work.lane == 0) {
        float *step = job.steps + 2 * ((size_t)row * job.value_heads + value_head);
        float alpha = row_of(job.alphas, row)[value_head] + job.step_biases[value_head];
        step[0] = expf(job.decays[value_head] * softplus(alpha));
        step[1] = sigmoid(row_of(job.betas, row)[value_head]);
    }
}

/* The blocks of a segment share out its channels. */
DEVICE void remember_inputs(const delta_arguments &job, const gpu_segment &segment) {
    int first = (int)(blockIdx.y * gridDim.z + blockIdx.z) * BLOCK_THREADS + thread_index();
    int channels = channel_count(job), threads = (int)(gridDim.y * gridDim.z) * BLOCK_THREADS;
    for (int channel = first; channel < channels; channel += threads)
        for (int tap = 0; tap < job.tap_count - 1; tap++)
            earlier_inputs(job, segment)[tap * channels + channel] =
                input_at(job, segment, segment.count + tap + 1 - job.tap_count, channel);
}

/* The grid is segments, by value heads, by groups of 16 value channels. A team holds one channel's
 * state in its registers, for heads of up to LARGEST. */
template <int LARGEST> KERNEL(1) delta_rule(delta_arguments job) {
    constexpr int OWN = LARGEST / TEAM;
    const gpu_segment &segment = job.segments[blockIdx.x];
    int size = job.head_size, head = (int)blockIdx.y, lane = thread_index() % TEAM;
    int channel = (int)blockIdx.z * BLOCK_TEAMS + thread_index() / TEAM, own = size / TEAM;
    float *stored = row_of(segment.state, job.layer) +
                    ((size_t)head * size + channel / 16 * 16) * size + lane * 16 + channel % 16;
    float state[OWN];
    UNROLL for (int i = 0; i < OWN; i++) {
        state[i] = i < own ? stored[i * TEAM * 16] : 0;
    }
    for (int row = segment.first_row, end = row + segment.count; row < end; row++) {
        const float *mixed = job.mixed + (size_t)row * channel_count(job);
        const float *query = mixed + head / job.sharing % job.key_heads * size + lane;
        const float *key = query + job.key_heads * size;
        const float *step = job.steps + 2 * ((size_t)row * job.value_heads + head);
        float decay = step[0], recalled = 0, out = 0;
        UNROLL for (int i = 0; i < OWN; i++) {
            state[i] *= decay;
            recalled += i < own ? state[i] * key[i * TEAM] : 0;
        }
        float value = mixed[(2 * job.key_heads + head) * size + channel];
        float change = (value - join<SUM, TEAM>(recalled)) * step[1];
        UNROLL for (int i = 0; i < OWN; i++) {
            state[i] += i < own ? key[i * TEAM] * change : 0;
            out += i < own ? state[i] * query[i * TEAM] : 0;
        }
        out = join<SUM, TEAM>(out);
        if (lane == 0)
            row_of(job.out, row)[head * size + channel] = out;
    }
    UNROLL for (int i = 0; i < OWN; i++) {
        if (i < own)
            stored[i * TEAM * 16] = state[i];
    }
    remember_inputs(job, segment);
}

/* A team for each value head of each row. */
KERNEL(1) gate_heads(delta_arguments job) {
    team_work work = work_of_team(job.rows * job.value_heads);
    int row = work.item / job.value_heads, first = work.item % job.value_heads * job.head_size;
    float *out = row_of(job.out, row) + first;
    const float *gates = row_of(job.gates, row) + first;
    scaling by = measure<TEAM>(out, job.head_size, job.norm);
    for (int i = work.lane; i < job.head_size && !work.is_spare; i += TEAM)
        out[i] = normed(out, i, job.norm, by) * gates[i] * sigmoid(gates[i]);
}

#endif
