/* Chooses experts and sorts the assignments on the device, so that a step never waits for the host.
 */
#ifndef QUERN_BACKEND_GPU_KERNELS_EXPERTS_CUH
#define QUERN_BACKEND_GPU_KERNELS_EXPERTS_CUH

#include "backend/gpu/kernels/common.cuh"

/* Orders floats as integers above 0, so that even NaN has a rank. */
DEVICE uint32_t order_key(float value) {
    uint32_t bits = value == 0 ? 0 : __float_as_uint(value);
    return max_of(bits >> 31 ? ~bits : bits | 0x80000000u, 1u);
}

/* How many beat keys[index]. Ties go to the lower index. */
DEVICE int rank_of(const uint32_t *keys, int count, int index) {
    int rank = 0;
    for (int i = 0; i < count; i++)
        rank += keys[i] > keys[index] || (keys[i] == keys[index] && i < index);
    return rank;
}

struct choice_memory {
    float scores[MAX_EXPERTS];
    uint32_t keys[MAX_EXPERTS], group_keys[MAX_EXPERTS];
    int chosen[MAX_EXPERTS]; /* the best first */
};

DEVICE void score_experts(const route_arguments &job, float *scores) {
    const float *logits = row_of(job.logits, (int)blockIdx.x);
    float maximum = -INFINITY, sum = 0;
    if (job.gating == GATING_SOFTMAX) {
        for (int i = thread_index(); i < job.experts; i += BLOCK_THREADS)
            maximum = fmaxf(maximum, logits[i] * job.logit_scale);
        maximum = join<MAXIMUM, BLOCK_THREADS>(maximum);
        for (int i = thread_index(); i < job.experts; i += BLOCK_THREADS)
            sum += expf(logits[i] * job.logit_scale - maximum);
        sum = join<SUM, BLOCK_THREADS>(sum);
    }
    for (int i = thread_index(); i < job.experts; i += BLOCK_THREADS) {
        float logit = logits[i] * job.logit_scale;
        scores[i] = job.gating == GATING_SOFTMAX         ? expf(logit - maximum) / sum
                    : job.gating == GATING_SIGMOID       ? sigmoid(logit)
                    : job.gating == GATING_ROOT_SOFTPLUS ? sqrtf(softplus(logit))
                                                         : logit;
    }
}

DEVICE float biased(const route_arguments &job, const float *scores, int expert) {
    return scores[expert] + (job.selection_bias ? job.selection_bias[expert] : 0);
}

/* Groups rank by the sum of their top two. */
DEVICE void exclude_groups(const route_arguments &job, choice_memory &memory) {
    int size = job.experts / job.groups;
    for (int group = thread_index(); group < job.groups; group += BLOCK_THREADS) {
        float best = -INFINITY, second = -INFINITY;
        for (int i = group * size; i < (group + 1) * size; i++) {
            second = fmaxf(second, fminf(best, biased(job, memory.scores, i)));
            best = fmaxf(best, biased(job, memory.scores, i));
        }
        memory.group_keys[group] = order_key(size > 1 ? best + second : best);
    }
    __syncthreads();
    for (int i = thread_index(); i < job.experts; i += BLOCK_THREADS)
        if (rank_of(memory.group_keys, job.groups, i / size) >= job.groups_used)
            memory.keys[i] = 0;
    __syncthreads();
}

DEVICE float chosen_weight(const route_arguments &job, const choice_memory &memory, int expert) {
    bool softmax = job.gating == GATING_SOFTMAX_OF_CHOSEN;
    float maximum = -INFINITY, sum = 0, weight = memory.scores[expert];
    for (int i = 0; i < job.assignments.used; i++)
        maximum = fmaxf(maximum, memory.scores[memory.chosen[i]]);
    for (int i = 0; i < job.assignments.used; i++) {
        float score = memory.scores[memory.chosen[i]];
        sum += softmax ? expf(score - maximum) : score;
    }
    if (softmax)
        weight = expf(weight - maximum) / sum;
    else if (job.normalize)
        weight /= sum < 0x1p-14f ? 0x1p-14f : sum;
    return weight * job.scale * (job.expert_scales ? job.expert_scales[expert] : 1);
}

/* A block for each row. */
KERNEL(1) choose(route_arguments job) {
    SHARED(choice_memory, memory);
    int used = job.assignments.used;
    score_experts(job, memory.scores);
    for (int i = thread_index(); i < job.experts; i += BLOCK_THREADS)
        memory.keys[i] = order_key(biased(job, memory.scores, i));
    __syncthreads();
    if (job.groups > 1)
        exclude_groups(job, memory);
    for (int i = thread_index(); i < job.experts; i += BLOCK_THREADS) {
        int rank = rank_of(memory.keys, job.experts, i);
        if (rank < used)
            memory.chosen[rank] = i;
    }
    __syncthreads();
    for (int i = thread_index(); i < used; i += BLOCK_THREADS) {
        int expert = memory.chosen[i], at = (int)blockIdx.x * used;
        for (int other = 0; other < used; other++)
            at += memory.chosen[other] < expert;
        job.assignments.experts[at] = (uint32_t)expert;
        job.assignments.weights[at] = chosen_weight(job, memory, expert);
    }
}

/* Expert e's runs start at start / run_tokens + e, which needs no sum over the other experts' runs
 * and leaves some empty. Runs of one token need no gaps. */
DEVICE void write_runs(const gpu_assignments &assignments, int expert, int start, int end) {
    int size = assignments.run_tokens, gap = size > 1;
    expert_run *runs = assignments.runs + start / size + gap * expert;
    for (int i = thread_index(); i < end / size - start / size + gap; i += BLOCK_THREADS)
        runs[i] = {expert, start + i * size, max_of(min_of(end - start - i * size, size), 0)};
}

/* A block for each expert, in which each thread takes a consecutive share of the assignments. */
KERNEL(1) sort_assignments(gpu_assignments assignments) {
    typedef int of_threads[BLOCK_THREADS];
    SHARED(of_threads, counts);
    int share = (assignments.count + BLOCK_THREADS - 1) / BLOCK_THREADS, lower = 0, own = 0;
    int first = thread_index() * share, end = min_of(first + share, assignments.count);
    for (int i = first; i < end; i++) {
        lower += assignments.experts[i] < blockIdx.x;
        own += assignments.experts[i] == blockIdx.x;
    }
    counts[thread_index()] = own;
    int start = join<SUM, BLOCK_THREADS>(lower), total = join<SUM, BLOCK_THREADS>(own),
        place = start;
    for (int thread = 0; thread < thread_index() && own; thread++)
        place += counts[thread];
    for (int i = first; i < end; i++) {
        if (assignments.experts[i] == blockIdx.x) {
            assignments.rows[place] = (uint32_t)(i / assignments.used);
            assignments.places[i] = (uint32_t)place++;
        }
    }
    if (thread_index() == 0) {
        assignments.starts[blockIdx.x] = (uint32_t)start;
        if (blockIdx.x + 1 == gridDim.x)
            assignments.starts[gridDim.x] = (uint32_t)assignments.count;
    }
    write_runs(assignments, (int)blockIdx.x, start, start + total);
}

/* The grid is rows by columns. */
KERNEL(1) sum_experts(sum_arguments job) {
    int row = (int)blockIdx.x, used = job.assignments.used;
    size_t column = (size_t)blockIdx.y * BLOCK_THREADS + thread_index();
    if (column >= job.width)
        return;
    float sum = 0;
    for (int i = row * used; i < (row + 1) * used; i++)
        sum += job.assignments.weights[i] *
               row_of(job.results, (int)job.assignments.places[i])[column];
    row_of(job.out, row)[column] = sum;
}

#endif
