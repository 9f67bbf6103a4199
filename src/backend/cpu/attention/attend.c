/* Shares a batch's attention among threads, and merges each query's spans. */
#include "backend/cpu/attention/job.h"

#include <math.h>

static struct tile_work tile_work(const struct attention_job *job, size_t task, int thread) {
    const struct query_tile *tiles = (const void *)job->plan->query_tiles.data;
    size_t count = job->plan->query_tile_count;
    return work_on(job, tiles[task % count], task / count, thread);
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

static float *output_of(const struct tile_work *work, size_t query) {
    const struct attention_job *job = work->job;
    return row_at(job->attention->out, row_of(work, query)) +
           head_of(work, query) * (job->value_size + (job->latent_size ? job->key_size : 0));
}

static struct softmax_totals *paused_totals(const struct tile_work *work, size_t query) {
    return (struct softmax_totals *)row_at(work->job->attention->totals, row_of(work, query)) +
           head_of(work, query);
}

/* A sink is one more position, whose value is zero. */
static void start_result(const struct tile_work *work, size_t query, float *merged) {
    const struct attention_job *job = work->job;
    const struct rows *sinks = job->attention->sinks;
    if (job->attention->resumes) {
        memcpy(merged, output_of(work, query), job->value_size * sizeof(float));
        *totals_of(job->cache, merged) = *paused_totals(work, query);
        return;
    }
    if (sinks)
        memset(merged, 0, job->value_size * sizeof(float));
    *totals_of(job->cache, merged) =
        (struct softmax_totals){sinks ? sinks->data[head_of(work, query)] : 0, sinks ? 1 : 0};
}

static void unrotate(const struct tile_work *work, size_t query, float *out) {
    const struct attention *attention = work->job->attention;
    const float *rotation = row_at(attention->rope_cos_sin, row_of(work, query));
    size_t count = attention->rope_cos_sin->width / 2;
    float back[2 * MAX_HEAD_SIZE];
    memcpy(back, rotation, count * sizeof *back);
    work->job->kernels->scale(rotation + count, count, -1, back + count);
    work->job->kernels->rotate(out + attention->rope_column, back, count,
                               attention->adjacent_pairs);
}

static void write_result(const struct tile_work *work, size_t query, float *merged) {
    const struct attention_job *job = work->job;
    float *out = output_of(work, query);
    if (job->attention->pauses) {
        memcpy(out, merged, job->value_size * sizeof(float));
        *paused_totals(work, query) = *totals_of(job->cache, merged);
        return;
    }
    float sum = totals_of(job->cache, merged)->sum;
    if (job->cache->values.type == KV_Q8) {
        kv_rotate(merged, job->value_size);
        sum *= (float)Q8_ROTATION(job->value_size);
    }
    job->kernels->scale(merged, job->value_size, 1 / sum, out);
    if (job->attention->unrotates)
        unrotate(work, query, out);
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
    struct attention_job job = attention_job_for(cpu, attention);
    size_t tasks = job.plan->query_tile_count * job.cache->layout.kv_heads;
    if (attention->keys)
        store_keys_and_values(&job);
    if (!attention->queries)
        return;
    pool_run(cpu->pool, span_task, &job, tasks * job.plan->shared_spans);
    pool_run(cpu->pool, tile_task, &job, tasks);
}
