/* Attention. Each span of absolute positions yields its own maximum, sum and weighted values, and
 * spans merge in order, so the result is the same however the work is batched or shared out. */
#include "backend/cpu/state.h"

#include "backend/cpu/scalar/formulas.h"

#define SPAN_POSITIONS ((size_t)256)
/* Queries that one product takes together, and that one task takes over the same keys. */
#define GROUP_QUERIES ((size_t)6)
#define TILE_QUERIES (4 * GROUP_QUERIES)
/* Tokens whose keys one task stores: a cache line of each F16 channel. */
#define STORE_TOKENS ((size_t)32)

/* The queries that share a key head are numbered by token, then by head. */
struct query_tile {
    const struct segment *segment;
    size_t first, count;
};

/* A query's result over some positions is its weighted values, padded, and then these. */
struct softmax_totals {
    float maximum, sum; /* the sum is 0 if there were no positions */
};

static size_t result_stride(const struct cache *cache) {
    return cache->padded_head + 16;
}

static struct softmax_totals *totals_of(const struct cache *cache, float *result) {
    return (struct softmax_totals *)(result + cache->padded_head);
}

size_t attention_thread_bytes(const struct cache *cache) {
    return (3 * TILE_QUERIES * result_stride(cache) + GROUP_QUERIES * SPAN_POSITIONS) *
           sizeof(float);
}

bool attention_plan(struct cpu *cpu, const struct cache *cache, size_t heads, quern_error *error) {
    const struct batch *batch = cpu->batch;
    size_t group = heads / cache->shape.kv_heads, longest = 0;
    size_t most_tiles = batch->count * group / TILE_QUERIES + batch->segment_count;
    if (!scratch_reserve(&cpu->query_tiles, most_tiles * sizeof(struct query_tile), error))
        return false;
    struct query_tile *tiles = (void *)cpu->query_tiles.data;
    cpu->query_tile_count = 0;
    for (size_t i = 0; i < batch->segment_count; i++) {
        const struct segment *segment = &batch->segments[i];
        longest = max_size(longest, segment->position + segment->count);
        for (size_t first = 0; first < segment->count * group; first += TILE_QUERIES)
            tiles[cpu->query_tile_count++] = (struct query_tile){
                segment, first, min_size(TILE_QUERIES, segment->count * group - first)};
    }
    /* Too few tasks would leave threads idle, so then they share out the spans. */
    size_t tasks = cpu->query_tile_count * cache->shape.kv_heads,
           threads = (size_t)pool_size(cpu->pool);
    bool share = threads > 1 && tasks < 4 * threads && longest > SPAN_POSITIONS;
    cpu->shared_spans = share ? divide_up(longest, SPAN_POSITIONS) : 0;
    size_t results = tasks * cpu->shared_spans * TILE_QUERIES;
    return scratch_reserve(&cpu->span_results, results * result_stride(cache) * sizeof(float),
                           error);
}

struct attention_job {
    const struct cpu *cpu;
    const struct kernels *kernels;
    const struct attention *attention;
    const struct cache *cache;
    size_t head_size, group, stride;
};

/* Copies a head's query or key, with its norm and rotation. */
static void prepare_head(const struct attention_job *job, const struct rows *rows, size_t row,
                         size_t head, struct norm norm, float *out) {
    const struct attention *attention = job->attention;
    const float *values = row_at(rows, row) + head * job->head_size;
    if (norm.weights)
        job->kernels->rms_norm(values, norm.weights->data, job->head_size, norm.epsilon, out);
    else
        memcpy(out, values, job->head_size * sizeof(float));
    job->kernels->rotate(out, row_at(attention->rotations, row), attention->rotations->width / 2,
                         attention->adjacent_pairs);
}

static void encode_head(const struct attention_job *job, const struct weight_type *type,
                        const float *values, uint8_t *bytes) {
    if (type->id == TYPE_F16)
        job->kernels->to_f16(values, job->head_size, bytes);
    else
        type->encode(values, NULL, job->head_size, bytes);
}

static void store_task(void *argument, size_t task, int thread) {
    const struct attention_job *job = argument;
    const struct attention *attention = job->attention;
    const struct batch *batch = job->cpu->batch;
    size_t tasks_for_head = divide_up(batch->count, STORE_TOKENS), head = task / tasks_for_head;
    size_t first = task % tasks_for_head * STORE_TOKENS;
    float *key = thread_scratch(job->cpu, thread);
    uint8_t *key_bytes = (uint8_t *)(key + job->stride),
            *value_bytes = (uint8_t *)(key + 2 * job->stride);
    const struct segment *segment = batch->segments;
    for (size_t row = first; row < min_size(first + STORE_TOKENS, batch->count); row++) {
        while (row >= segment->first_row + segment->count)
            segment++;
        size_t position = segment->position + row - segment->first_row;
        prepare_head(job, attention->keys, row, head, attention->key_norm, key);
        encode_head(job, job->cache->shape.key_type, key, key_bytes);
        encode_head(job, job->cache->shape.value_type,
                    row_at(attention->values, row) + head * job->head_size, value_bytes);
        cache_store(job->cache,
                    cache_keys(job->cache, segment->pages[position / PAGE_POSITIONS],
                               attention->layer, head),
                    position % PAGE_POSITIONS, key_bytes, value_bytes);
    }
}

/* One tile of queries on one key head, with a thread's memory for it. */
struct tile_work {
    const struct attention_job *job;
    struct query_tile tile;
    size_t kv_head;
    float *queries, *merged, *results, *scores;
};

static struct tile_work tile_work(const struct attention_job *job, size_t task, int thread) {
    const struct query_tile *tiles = (const void *)job->cpu->query_tiles.data;
    size_t count = job->cpu->query_tile_count, part = TILE_QUERIES * job->stride;
    float *memory = thread_scratch(job->cpu, thread);
    return (struct tile_work){job,           tiles[task % count], task / count,     memory,
                              memory + part, memory + 2 * part,   memory + 3 * part};
}

static size_t token_of(const struct tile_work *work, size_t query) {
    return (work->tile.first + query) / work->job->group;
}

static size_t head_of(const struct tile_work *work, size_t query) {
    return work->kv_head * work->job->group + (work->tile.first + query) % work->job->group;
}

static void prepare_queries(const struct tile_work *work) {
    const struct attention_job *job = work->job;
    for (size_t i = 0; i < work->tile.count; i++) {
        float *query = work->queries + i * job->stride;
        prepare_head(job, job->attention->queries,
                     work->tile.segment->first_row + token_of(work, i), head_of(work, i),
                     job->attention->query_norm, query);
        job->kernels->scale(query, job->head_size, job->attention->scale, query);
    }
}

/* Positions. It is empty unless begin < end. */
struct range {
    size_t begin, end;
};

static struct range visible(const struct tile_work *work, size_t query) {
    size_t end = work->tile.segment->position + token_of(work, query) + 1;
    size_t window = work->job->attention->window;
    return (struct range){window && end > window ? end - window : 0, end};
}

static struct range within_span(struct range range, size_t span) {
    return (struct range){max_size(range.begin, span * SPAN_POSITIONS),
                          min_size(range.end, (span + 1) * SPAN_POSITIONS)};
}

static struct range whole_groups(struct range range) {
    return (struct range){range.begin / 16 * 16, round_up(range.end, 16)};
}

static size_t page_end(size_t position, size_t end) {
    return min_size(round_up(position + 1, PAGE_POSITIONS), end);
}

static const uint8_t *keys_at(const struct tile_work *work, size_t position) {
    return cache_keys(work->job->cache, work->tile.segment->pages[position / PAGE_POSITIONS],
                      work->job->attention->layer, work->kv_head);
}

static void score(const struct tile_work *work, size_t first, size_t count, struct range range) {
    const struct attention_job *job = work->job;
    size_t size = job->cache->key_size;
    range = whole_groups(range);
    for (size_t position = range.begin; position < range.end;
         position = page_end(position, range.end))
        job->kernels->multiply_floats(&(struct float_product){
            .factors = work->queries + first * job->stride,
            .factor_stride = job->stride,
            .rows = count,
            .depth = job->head_size,
            .terms = keys_at(work, position) + position % PAGE_POSITIONS * size,
            .type = job->cache->shape.key_type->id,
            .groups = (page_end(position, range.end) - position) / 16,
            .group_stride = 16 * size,
            .depth_stride = PAGE_POSITIONS * size,
            .sums = work->scores + position % SPAN_POSITIONS,
            .sum_stride = SPAN_POSITIONS,
        });
}

/* Turns a query's scores into weights. Those beside the range may be NaN from a stale page. */
static struct softmax_totals soften(const struct kernels *kernels, float *scores,
                                    struct range range) {
    size_t begin = range.begin % SPAN_POSITIONS, end = begin + range.end - range.begin;
    struct range padded = whole_groups((struct range){begin, end});
    for (size_t i = padded.begin; i < begin; i++)
        scores[i] = -INFINITY;
    for (size_t i = end; i < padded.end; i++)
        scores[i] = -INFINITY;
    scores += padded.begin;
    float maximum = kernels->maximum(scores, padded.end - padded.begin);
    return (struct softmax_totals){
        maximum, kernels->exp_sum(scores, padded.end - padded.begin, maximum, scores)};
}

static void add_values(const struct tile_work *work, size_t first, size_t count, struct range range,
                       float *results) {
    const struct attention_job *job = work->job;
    const struct cache *cache = job->cache;
    size_t position_bytes = cache->padded_head * cache->value_size;
    for (size_t position = range.begin; position < range.end;
         position = page_end(position, range.end))
        job->kernels->multiply_floats(&(struct float_product){
            .factors = work->scores + first * SPAN_POSITIONS + position % SPAN_POSITIONS,
            .factor_stride = SPAN_POSITIONS,
            .rows = count,
            .depth = page_end(position, range.end) - position,
            .terms = keys_at(work, position) + cache->key_bytes +
                     position % PAGE_POSITIONS * position_bytes,
            .type = cache->shape.value_type->id,
            .groups = cache->padded_head / 16,
            .group_stride = 16 * cache->value_size,
            .depth_stride = position_bytes,
            .sums = results + first * job->stride,
            .sum_stride = job->stride,
            .resume = true,
        });
}

/* The results of up to GROUP_QUERIES queries over one span. */
static void attend_group(const struct tile_work *work, size_t first, size_t count, size_t span,
                         float *results) {
    const struct attention_job *job = work->job;
    memset(results, 0, count * job->stride * sizeof(float));
    struct range ranges[GROUP_QUERIES], any = {SIZE_MAX, 0}, all = {0, SIZE_MAX};
    for (size_t i = 0; i < count; i++) {
        ranges[i] = within_span(visible(work, first + i), span);
        any =
            (struct range){min_size(any.begin, ranges[i].begin), max_size(any.end, ranges[i].end)};
        all =
            (struct range){max_size(all.begin, ranges[i].begin), min_size(all.end, ranges[i].end)};
    }
    if (any.begin >= any.end)
        return;
    if (all.begin >= all.end)
        all = (struct range){any.end, any.end};
    score(work, first, count, any);

    /* Each query adds its positions in order: its own, those that all see, and its own again. */
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].begin >= ranges[i].end)
            continue;
        *totals_of(job->cache, results + i * job->stride) =
            soften(job->kernels, work->scores + i * SPAN_POSITIONS, ranges[i]);
        add_values(work, i, 1, (struct range){ranges[i].begin, min_size(ranges[i].end, all.begin)},
                   results);
    }
    add_values(work, 0, count, all, results);
    for (size_t i = 0; i < count; i++)
        add_values(work, i, 1, (struct range){all.end, ranges[i].end}, results);
}

static void attend_span(const struct tile_work *work, size_t span, float *results) {
    for (size_t first = 0; first < work->tile.count; first += GROUP_QUERIES)
        attend_group(work, first, min_size(GROUP_QUERIES, work->tile.count - first), span,
                     results + first * work->job->stride);
}

static void merge_result(const struct attention_job *job, float *result, float *merged) {
    struct softmax_totals *all = totals_of(job->cache, merged),
                          part = *totals_of(job->cache, result);
    if (part.sum == 0)
        return;
    if (all->sum == 0) {
        memcpy(merged, result, job->stride * sizeof(float));
        return;
    }
    bool rises = part.maximum > all->maximum;
    float shrink = reference_exp(-fabsf(part.maximum - all->maximum));
    float old_factor = rises ? shrink : 1, new_factor = rises ? 1 : shrink;
    job->kernels->blend(result, job->head_size, new_factor, old_factor, merged);
    all->sum = all->sum * old_factor + part.sum * new_factor;
    all->maximum = rises ? part.maximum : all->maximum;
}

static float *shared_results(const struct attention_job *job, size_t task, size_t span) {
    float *results = (void *)job->cpu->span_results.data;
    return results + (task * job->cpu->shared_spans + span) * TILE_QUERIES * job->stride;
}

static void span_task(void *argument, size_t task, int thread) {
    const struct attention_job *job = argument;
    size_t span = task % job->cpu->shared_spans, tile = task / job->cpu->shared_spans;
    struct tile_work work = tile_work(job, tile, thread);
    prepare_queries(&work);
    attend_span(&work, span, shared_results(job, tile, span));
}

/* Merges a tile's spans, computing them first unless span_task has. */
static void tile_task(void *argument, size_t task, int thread) {
    const struct attention_job *job = argument;
    struct tile_work work = tile_work(job, task, thread);
    size_t count = work.tile.count, shared = job->cpu->shared_spans;
    if (!shared)
        prepare_queries(&work);
    for (size_t i = 0; i < count; i++)
        totals_of(job->cache, work.merged + i * job->stride)->sum = 0;
    size_t end = divide_up(visible(&work, count - 1).end, SPAN_POSITIONS);
    for (size_t span = visible(&work, 0).begin / SPAN_POSITIONS; span < end; span++) {
        float *results = shared ? shared_results(job, task, span) : work.results;
        if (!shared)
            attend_span(&work, span, results);
        for (size_t i = 0; i < count; i++)
            merge_result(job, results + i * job->stride, work.merged + i * job->stride);
    }
    for (size_t i = 0; i < count; i++) {
        float *merged = work.merged + i * job->stride;
        float *out = row_at(job->attention->out, work.tile.segment->first_row + token_of(&work, i));
        job->kernels->scale(merged, job->head_size, 1 / totals_of(job->cache, merged)->sum,
                            out + head_of(&work, i) * job->head_size);
    }
}

void cpu_attend(struct backend *backend, const struct attention *attention) {
    const struct cpu *cpu = cpu_of(backend);
    const struct cache *cache = attention->cache;
    size_t kv_heads = cache->shape.kv_heads, tasks = cpu->query_tile_count * kv_heads;
    struct attention_job job = {cpu,
                                &cpu->kernels,
                                attention,
                                cache,
                                cache->shape.head_size,
                                attention->heads / kv_heads,
                                result_stride(cache)};
    pool_run(cpu->pool, store_task, &job, kv_heads * divide_up(cpu->batch->count, STORE_TOKENS));
    pool_run(cpu->pool, span_task, &job, tasks * cpu->shared_spans);
    pool_run(cpu->pool, tile_task, &job, tasks);
}
