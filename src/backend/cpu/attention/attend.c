/* Shares a batch's attention among threads, and merges each query's spans. */
#include "backend/cpu/attention/job.h"

#include "backend/cpu/cpu.h"

#include <math.h>

/* A tile reads the whole context, so a large one waits less on memory. */
#define MAX_TILE_QUERIES (16 * GROUP_QUERIES)
#define MIN_TILE_QUERIES (4 * GROUP_QUERIES)

size_t attention_thread_bytes(const struct cpu_attention_plan *plan) {
    return ((2 * plan->tile_queries + GROUP_QUERIES) * result_stride(plan->cache) +
            GROUP_QUERIES * SPAN_POSITIONS) *
           sizeof(float);
}

bool attention_plan(const struct cpu *cpu, struct cpu_attention_plan *plan, quern_error *error) {
    const struct batch *batch = cpu->batch;
    const struct kv_layout *layout = &plan->cache->layout;
    size_t group = layout->heads / layout->kv_heads, threads = (size_t)pool_size(cpu->pool);
    /* Tiles shrink until each thread has two. */
    size_t for_thread = batch->count * layout->heads / threads;
    size_t size = max_size(min_size(round_up(for_thread / 2, GROUP_QUERIES), MAX_TILE_QUERIES),
                           MIN_TILE_QUERIES);
    size_t max_tiles = batch->count * group / size + batch->segment_count, longest = 0;
    if (!scratch_reserve(&plan->query_tiles, max_tiles * sizeof(struct query_tile), error))
        return false;
    struct query_tile *tiles = (void *)plan->query_tiles.data;
    plan->query_tile_count = plan->tile_queries = 0;
    for (size_t i = 0; i < batch->segment_count; i++) {
        const struct segment *segment = &batch->segments[i];
        size_t queries = segment->count * group;
        longest = max_size(longest, segment->position + segment->count);
        plan->tile_queries = max_size(plan->tile_queries, min_size(size, queries));
        for (size_t first = 0; first < queries; first += size)
            tiles[plan->query_tile_count++] =
                (struct query_tile){segment, first, min_size(size, queries - first)};
    }
    /* Threads that would be idle share out the spans. Every span's results then pass through
     * memory, so that is only for batches too small to give each thread a tile. */
    size_t tasks = plan->query_tile_count * layout->kv_heads;
    size_t spans = divide_up(longest, SPAN_POSITIONS);
    if (layout->window)
        spans = min_size(spans, divide_up(layout->window + size, SPAN_POSITIONS) + 1);
    bool shares = threads > 1 && tasks < 4 * threads && for_thread < MIN_TILE_QUERIES;
    plan->shared_spans = shares && spans > 1 ? spans : 0;
    size_t results = tasks * plan->shared_spans * plan->tile_queries;
    return scratch_reserve(&plan->span_results,
                           results * result_stride(plan->cache) * sizeof(float), error);
}

/* The spans' results are largest for the largest batch that attention_plan shares out by span. */
size_t cpu_attention_bytes(const struct kv_layout *layout, size_t context, int threads) {
    size_t count = (size_t)threads, queries = count * MIN_TILE_QUERIES;
    size_t seen = layout->window ? min_size(context, layout->window + SPAN_POSITIONS) : context;
    size_t stride = round_up(max_size(layout->key_size, layout->value_size), 16) + 16;
    bool shares = count > 1 && layout->kv_heads < 4 * count && layout->heads < queries;
    return shares ? queries * divide_up(seen, SPAN_POSITIONS) * stride * sizeof(float) : 0;
}

static struct tile_work tile_work(const struct attention_job *job, size_t task, int thread) {
    const struct query_tile *tiles = (const void *)job->plan->query_tiles.data;
    size_t count = job->plan->query_tile_count, part = job->plan->tile_queries * job->stride;
    float *memory = thread_scratch(job->cpu, thread);
    return (struct tile_work){.job = job,
                              .tile = tiles[task % count],
                              .kv_head = task / count,
                              .queries = memory,
                              .merged = memory + part,
                              .results = memory + 2 * part,
                              .scores = memory + 2 * part + GROUP_QUERIES * job->stride};
}

static void merge_result(const struct attention_job *job, float *result, float shrink,
                         float *merged) {
    struct softmax_totals *all = totals_of(job->cache, merged),
                          part = *totals_of(job->cache, result);
    if (part.sum == 0)
        return;
    if (all->sum == 0) {
        memcpy(merged, result, job->stride * sizeof(float));
        return;
    }
    bool rises = part.maximum > all->maximum;
    float old_factor = rises ? shrink : 1, new_factor = rises ? 1 : shrink;
    job->kernels->blend(result, job->value_size, new_factor, old_factor, merged);
    all->sum = all->sum * old_factor + part.sum * new_factor;
    all->maximum = rises ? part.maximum : all->maximum;
}

static void merge_group(const struct attention_job *job, float *results, size_t count,
                        float *merged) {
    float shrinks[REDUCTION_LANES] = {0};
    for (size_t i = 0; i < count; i++)
        shrinks[i] = -fabsf(totals_of(job->cache, results + i * job->stride)->maximum -
                            totals_of(job->cache, merged + i * job->stride)->maximum);
    job->kernels->exp_sum(shrinks, REDUCTION_LANES, 0, shrinks);
    for (size_t i = 0; i < count; i++)
        merge_result(job, results + i * job->stride, shrinks[i], merged + i * job->stride);
}

static size_t first_span(const struct tile_work *work) {
    return visible(work, 0).begin / SPAN_POSITIONS;
}

static size_t group_count(const struct tile_work *work, size_t first) {
    return min_size(GROUP_QUERIES, work->tile.count - first);
}

/* `span` counts from the tile's first. */
static float *shared_results(const struct attention_job *job, size_t task, size_t span,
                             size_t query) {
    const struct cpu_attention_plan *plan = job->plan;
    return (float *)plan->span_results.data +
           ((task * plan->shared_spans + span) * plan->tile_queries + query) * job->stride;
}

static void span_task(void *argument, size_t task, int thread) {
    const struct attention_job *job = argument;
    size_t index = task % job->plan->shared_spans, tile = task / job->plan->shared_spans;
    struct tile_work work = tile_work(job, tile, thread);
    struct span span;
    prepare_queries(&work);
    span_open(&span, &work, first_span(&work) + index);
    for (size_t first = 0; first < work.tile.count; first += GROUP_QUERIES)
        span_attend(&span, first, group_count(&work, first),
                    shared_results(job, tile, index, first));
}

/* A sink is one more position, whose value is zero. */
static void start_result(const struct tile_work *work, size_t query, float *merged) {
    const struct attention_job *job = work->job;
    const struct rows *sinks = job->attention->sinks;
    if (sinks)
        memset(merged, 0, job->value_size * sizeof(float));
    *totals_of(job->cache, merged) =
        (struct softmax_totals){sinks ? sinks->data[head_of(work, query)] : 0, sinks ? 1 : 0};
}

static void write_result(const struct tile_work *work, size_t query, float *merged) {
    const struct attention_job *job = work->job;
    float *out =
        row_at(job->attention->out, row_of(work, query)) + head_of(work, query) * job->value_size;
    float sum = totals_of(job->cache, merged)->sum;
    if (job->cache->values.type == KV_Q8) {
        kv_rotate(merged, job->value_size);
        sum *= (float)Q8_ROTATION(job->value_size);
    }
    job->kernels->scale(merged, job->value_size, 1 / sum, out);
    if (job->attention->gated)
        job->kernels->finish(&(struct epilogue){.sums = raw_query(work, query) + job->key_size,
                                                .out = out,
                                                .rows = 1,
                                                .width = job->value_size,
                                                .combine = COMBINE_MULTIPLY,
                                                .activation = ACTIVATION_SIGMOID});
}

/* Merges a tile's spans, computing them first unless span_task has. */
static void tile_task(void *argument, size_t task, int thread) {
    const struct attention_job *job = argument;
    struct tile_work work = tile_work(job, task, thread);
    size_t count = work.tile.count, shared = job->plan->shared_spans;
    if (!shared)
        prepare_queries(&work);
    for (size_t i = 0; i < count; i++)
        start_result(&work, i, work.merged + i * job->stride);
    size_t begin = first_span(&work), end = divide_up(visible_to_tile(&work).end, SPAN_POSITIONS);
    for (size_t index = begin; index < end; index++) {
        struct span span;
        if (!shared)
            span_open(&span, &work, index);
        for (size_t first = 0; first < count; first += GROUP_QUERIES) {
            float *results =
                shared ? shared_results(job, task, index - begin, first) : work.results;
            if (!shared)
                span_attend(&span, first, group_count(&work, first), results);
            merge_group(job, results, group_count(&work, first), work.merged + first * job->stride);
        }
    }
    for (size_t i = 0; i < count; i++)
        write_result(&work, i, work.merged + i * job->stride);
}

void cpu_attend(struct backend *backend, const struct attention *attention) {
    const struct cpu *cpu = cpu_of(backend);
    const struct cpu_attention_plan *plan = &cpu->plans[attention->cache];
    const struct kv_layout *layout = &plan->cache->layout;
    struct attention_job job = {.cpu = cpu,
                                .kernels = &cpu->kernels,
                                .attention = attention,
                                .plan = plan,
                                .cache = plan->cache,
                                .key_size = layout->key_size,
                                .value_size = layout->value_size,
                                .group = layout->heads / layout->kv_heads,
                                .stride = result_stride(plan->cache)};
    size_t tasks = plan->query_tile_count * layout->kv_heads;
    if (attention->keys)
        store_keys_and_values(&job);
    pool_run(cpu->pool, span_task, &job, tasks * plan->shared_spans);
    pool_run(cpu->pool, tile_task, &job, tasks);
}
