/* Paged attention. A block takes some queries of one key head through a page at a time, keeping
 * each one's running maximum and sum. When that leaves processors idle, blocks split the pages. */
#ifndef QUERN_BACKEND_GPU_KERNELS_ATTENTION_CUH
#define QUERN_BACKEND_GPU_KERNELS_ATTENTION_CUH

#include "backend/gpu/kernels/heads.cuh"

constexpr float NO_SCORE = -1e30f; /* finite, so that a difference of two is not NaN */

struct positions {
    int begin, end;
};

DEVICE positions visible(const attention_arguments &job, const gpu_segment &segment, int token) {
    int end = segment.position + token + 1;
    bool sees_ahead = job.bidirectional || (job.unmasks_blocks && segment.is_block);
    return {job.window && !job.bidirectional ? max_of(end - job.window, 0) : 0,
            sees_ahead ? segment.position + segment.count : end};
}

struct query_state {
    positions sees;
    int position, row, head;
    float slope, maximum, sum;
    float shrink; /* what the last page did to the earlier weights */
};

template <int QUERIES> struct attention_memory {
    static constexpr int STRIDE = QUERIES + 4; /* which spreads positions over the banks */
    alignas(16) float weights[PAGE * STRIDE];
    float value_scales[PAGE];
    query_state queries[QUERIES];
};

/* The slots of a page that some query sees. The others may be stale, and are never read. */
struct page_work {
    const uint8_t *head;
    int first_position;
    positions slots;
};

/* Neighbouring threads take positions. */
template <int QUERIES>
DEVICE void score_page(const attention_arguments &job, const quad *queries, page_work page,
                       attention_memory<QUERIES> &memory) {
    constexpr int OWN = QUERIES * PAGE / BLOCK_THREADS;
    int slot = thread_index() % PAGE, first = thread_index() / PAGE * OWN;
    float scores[OWN] = {};
    size_t stride = query_stride(job);
    queries += first;
    bool is_used = slot >= page.slots.begin && slot < page.slots.end;
    float scale = is_used ? cached_scale(page.head, job.key_plane, slot) : 0;
    if (first == 0)
        memory.value_scales[slot] = is_used ? cached_scale(page.head, job.value_plane, slot) : 0;
    if (is_used)
        with_reader(job.key_plane.type, [&](auto reader) INLINED {
            quad next = reader.read(page.head, job.key_plane, slot, 0);
            UNROLL_BY(QUERIES == FEW_QUERIES ? 8 : 1)
            for (int index = 0; index < job.key_plane.quads; index++) {
                quad key = next;
                next = reader.read(page.head, job.key_plane, slot,
                                   min_of(index + 1, job.key_plane.quads - 1));
                UNROLL for (int i = 0; i < OWN; i++) {
                    quad query = (queries + index * stride)[i];
                    UNROLL for (int j = 0; j < 4; j++) {
                        scores[i] += query.at[j] * key.at[j];
                    }
                }
            }
        });
    int position = page.first_position + slot;
    const query_state *own = memory.queries + first;
    float *weights = memory.weights + slot * memory.STRIDE + first;
    UNROLL for (int i = 0; i < OWN; i++) {
        const query_state &query = own[i];
        bool is_seen = position >= query.sees.begin && position < query.sees.end;
        weights[i] =
            is_seen ? scores[i] * scale - query.slope * fabsf((float)(position - query.position))
                    : -INFINITY;
    }
}

/* A team for each query turns its scores into weights, times their values' scales. */
template <int QUERIES> DEVICE void soften_page(attention_memory<QUERIES> &memory) {
    constexpr int STEP = TEAM * attention_memory<QUERIES>::STRIDE;
    int lane = thread_index() % TEAM;
    UNROLL for (int first = 0; first < QUERIES; first += BLOCK_TEAMS) {
        int index = first + thread_index() / TEAM;
        bool is_real = index < QUERIES;
        /* Only one lane touches the state, since a shuffle does not order memory. */
        float before = is_real && lane == 0 ? memory.queries[index].maximum : NO_SCORE;
        float maximum = before, sum = 0;
        float scores[PAGE / TEAM],
            *own = memory.weights + lane * memory.STRIDE + (is_real ? index : 0);
        UNROLL for (int i = 0; i < PAGE / TEAM; i++) {
            scores[i] = is_real ? own[i * STEP] : 0;
            maximum = fmaxf(maximum, scores[i]);
        }
        maximum = join<MAXIMUM, TEAM>(maximum);
        UNROLL for (int i = 0; i < PAGE / TEAM; i++) {
            float weight = expf(scores[i] - maximum);
            if (is_real) {
                sum += weight;
                own[i * STEP] = weight * memory.value_scales[lane + i * TEAM];
            }
        }
        sum = join<SUM, TEAM>(sum);

        if (is_real && lane == 0) {
            query_state &query = memory.queries[index];
            query.shrink = expf(before - maximum);
            query.sum = query.sum * query.shrink + sum;
            query.maximum = maximum;
        }
    }
}

/* Divides by the sum, to which a sink adds as a position whose value is zero. */
DEVICE void write_result(const attention_arguments &job, int row, int head, int channel,
                         float value, float maximum, float sum) {
    if (channel >= job.value_plane.channels)
        return;
    value /= sum + (job.sinks ? expf(job.sinks[head] - maximum) : 0);
    if (job.gated)
        value *= sigmoid(raw_query(job, row, head)[job.key_plane.channels + channel]);
    row_of(job.out, row)[head * job.value_plane.channels + channel] = value;
}

DEVICE void write_quad(const attention_arguments &job, int split, int index, quad values,
                       const query_state &query) {
    int row = query.row, head = query.head;
    if (job.splits == 1) {
        UNROLL for (int j = 0; j < 4; j++) {
            write_result(job, row, head, 4 * index + j, values.at[j], query.maximum, query.sum);
        }
        return;
    }
    size_t result = ((size_t)row * job.heads + head) * job.splits + split;
    store_quad(job.split_values + (result * job.value_plane.quads + index) * 4, values);
    if (index == 0) {
        job.split_totals[2 * result] = query.maximum;
        job.split_totals[2 * result + 1] = query.sum;
    }
}

/* The grid is spans of queries, by key heads, by slices of channels and splits. */
template <int QUERIES> KERNEL(2) attend(attention_arguments job) {
    constexpr int SLICE_QUADS = VALUE_SLICE / 4, OWN = QUERIES * SLICE_QUADS / BLOCK_THREADS;
    SHARED(attention_memory<QUERIES>, memory);
    query_span span = job.spans[blockIdx.x];
    const gpu_segment &segment = job.segments[span.segment];
    int kv_head = (int)blockIdx.y, group = job.heads / job.kv_heads;
    if (thread_index() < QUERIES) {
        int query = span.first + thread_index(), token = query / group;
        int head = kv_head * group + query % group;
        memory.queries[thread_index()] = {thread_index() < span.count ? visible(job, segment, token)
                                                                      : positions{0, 0},
                                          segment.position + token,
                                          segment.first_row + token,
                                          head,
                                          job.slopes ? job.slopes[head] : 0,
                                          NO_SCORE,
                                          0,
                                          0};
    }
    positions all = {visible(job, segment, span.first / group).begin,
                     visible(job, segment, (span.first + span.count - 1) / group).end};
    int split = (int)blockIdx.z % job.splits, first = thread_index() / SLICE_QUADS * OWN;
    int index = (int)blockIdx.z / job.splits * SLICE_QUADS + thread_index() % SLICE_QUADS;
    bool has_values = index < job.value_plane.quads && first < span.count;
    const quad *queries = prepared_query(job, kv_head, segment.first_row * group + span.first);
    const query_state *own = memory.queries + first;
    quad sums[OWN] = {};

    for (int number = all.begin / PAGE + split; number * PAGE < all.end; number += job.splits) {
        page_work page = {
            cached_head(job, span.segment, number, kv_head),
            number * PAGE,
            {max_of(all.begin - number * PAGE, 0), min_of(all.end - number * PAGE, PAGE)}};
        UNROLL_BY(1)
        for (int i = 64 * thread_index(); i < (int)job.head_bytes; i += 64 * BLOCK_THREADS) {
            prefetch(page.head + i);
        }
        __syncthreads();
        score_page(job, queries, page, memory);
        __syncthreads();
        soften_page(memory);
        __syncthreads();
        if (!has_values)
            continue;
        UNROLL for (int i = 0; i < 4 * OWN; i++) {
            sums[i / 4].at[i % 4] *= own[i / 4].shrink;
        }
        with_reader(job.value_plane.type, [&](auto reader) INLINED {
            UNROLL_BY(QUERIES == FEW_QUERIES ? 16 : 4)
            for (int slot = page.slots.begin; slot < page.slots.end; slot++) {
                quad value = reader.read(page.head, job.value_plane, slot, index);
                const float *weights = memory.weights + slot * memory.STRIDE + first;
                UNROLL for (int i = 0; i < 4 * OWN; i++) {
                    sums[i / 4].at[i % 4] += weights[i / 4] * value.at[i % 4];
                }
            }
        });
    }
    __syncthreads();
    UNROLL for (int i = 0; i < OWN; i++) {
        if (job.value_plane.type == KV_Q8) {
            sums[i] = spread_outliers(sums[i], job.value_plane.channels);
            UNROLL for (float &value : sums[i].at) {
                value /= (float)Q8_ROTATION(job.value_plane.channels);
            }
        }
        if (has_values && own[i].sees.end)
            write_quad(job, split, index, sums[i], own[i]);
    }
}

/* The grid is rows by heads. */
KERNEL(1) merge_splits(attention_arguments job) {
    int row = (int)blockIdx.x, head = (int)blockIdx.y;
    size_t first = ((size_t)row * job.heads + head) * job.splits;
    const float *totals = job.split_totals + 2 * first;
    const float *values = job.split_values + first * job.value_plane.quads * 4;
    for (int channel = thread_index(); channel < job.value_plane.channels;
         channel += BLOCK_THREADS) {
        float maximum = NO_SCORE, sum = 0, value = 0;
        UNROLL_BY(16) for (int split = 0; split < job.splits; split++) {
            maximum = fmaxf(maximum, totals[2 * split]);
        }
        UNROLL_BY(16) for (int split = 0; split < job.splits; split++) {
            float share = expf(totals[2 * split] - maximum);
            sum += share * totals[2 * split + 1];
            value += share * values[split * job.value_plane.quads * 4 + channel];
        }
        write_result(job, row, head, channel, value, maximum, sum);
    }
}

#endif
