/* Attention. Each span of absolute positions yields its own maximum, sum and weighted values, and
 * spans merge in order, so the result is the same however the work is batched or shared out. */
#include "backend/cpu/state.h"

#include "backend/cpu/scalar/formulas.h"

#define SPAN_POSITIONS ((size_t)256)
/* Queries that one matmul takes together, and that one task takes over the same keys. */
#define GROUP_QUERIES ((size_t)6)
#define TILE_QUERIES (4 * GROUP_QUERIES)
/* Tokens whose keys one task stores: a cache line of each F16 channel. */
#define STORE_TOKENS ((size_t)32)
#define PREFETCH_ROWS ((size_t)4)

/* The queries that share a KV head are numbered by token, then by head. */
struct query_tile {
    const struct segment *segment;
    size_t first, count;
};

/* A query's result over some positions is its weighted values, padded, and then these. */
struct softmax_totals {
    float maximum, sum; /* the sum is 0 if there were no positions */
};

/* The floats from one query's result to the next, and from one prepared query to the next. */
static size_t result_stride(const struct kv_cache *cache) {
    return max_size(round_up(cache->keys.channels, 16), cache->values.padded_channels) + 16;
}

static struct softmax_totals *totals_of(const struct kv_cache *cache, float *result) {
    return (struct softmax_totals *)(result + cache->values.padded_channels);
}

size_t attention_thread_bytes(const struct kv_cache *cache) {
    return (3 * TILE_QUERIES * result_stride(cache) + GROUP_QUERIES * SPAN_POSITIONS) *
           sizeof(float);
}

bool attention_plan(const struct cpu *cpu, struct cpu_attention_plan *plan, quern_error *error) {
    const struct batch *batch = cpu->batch;
    const struct kv_layout *layout = &plan->cache->layout;
    size_t group = layout->heads / layout->kv_heads, longest = 0;
    size_t max_tiles = batch->count * group / TILE_QUERIES + batch->segment_count;
    if (!scratch_reserve(&plan->query_tiles, max_tiles * sizeof(struct query_tile), error))
        return false;
    struct query_tile *tiles = (void *)plan->query_tiles.data;
    plan->query_tile_count = 0;
    for (size_t i = 0; i < batch->segment_count; i++) {
        const struct segment *segment = &batch->segments[i];
        longest = max_size(longest, segment->position + segment->count);
        for (size_t first = 0; first < segment->count * group; first += TILE_QUERIES)
            tiles[plan->query_tile_count++] = (struct query_tile){
                segment, first, min_size(TILE_QUERIES, segment->count * group - first)};
    }
    /* Too few tasks would leave threads idle, so then they share out the spans. */
    size_t tasks = plan->query_tile_count * layout->kv_heads,
           threads = (size_t)pool_size(cpu->pool);
    size_t spans = divide_up(longest, SPAN_POSITIONS);
    if (layout->window)
        spans = min_size(spans, divide_up(layout->window + TILE_QUERIES, SPAN_POSITIONS) + 1);
    plan->shared_spans = threads > 1 && tasks < 4 * threads && spans > 1 ? spans : 0;
    size_t results = tasks * plan->shared_spans * TILE_QUERIES;
    return scratch_reserve(&plan->span_results,
                           results * result_stride(plan->cache) * sizeof(float), error);
}

struct attention_job {
    const struct cpu *cpu;
    const struct kernels *kernels;
    const struct attention *attention;
    const struct cpu_attention_plan *plan;
    const struct kv_cache *cache;
    size_t key_size, value_size, group, stride;
};

/* A head is too short a part of its row for the processor to see what comes next. */
static void prefetch_head(const float *head, size_t size) {
    for (size_t i = 0; i < size; i += 16)
        __builtin_prefetch(head + i);
}

/* Copies a query or a key, with its norm and rotation. */
static void prepare_head(const struct attention_job *job, const float *head, size_t row,
                         struct norm norm, float *out) {
    const struct rows *rope_cos_sin = job->attention->rope_cos_sin;
    apply_norm(job->kernels, norm, head, job->key_size, out);
    if (rope_cos_sin)
        job->kernels->rotate(out, row_at(rope_cos_sin, row), rope_cos_sin->width / 2,
                             job->attention->adjacent_pairs);
}

static uint8_t *head_at(const struct attention_job *job, const struct segment *segment,
                        size_t position, size_t kv_head) {
    uint32_t page = segment->pages[job->attention->cache][position / PAGE_POSITIONS];
    return job->cache->pages[page] + job->attention->layer * job->cache->layer_stride +
           kv_head * job->cache->head_stride;
}

/* Q8_0 with the rounding of activations, which lets a NaN through to the scale. */
static void encode_q8(const struct attention_job *job, const float *values, size_t size,
                      uint8_t *bytes) {
    struct input_block blocks[MAX_HEAD_SIZE / 32];
    job->kernels->quantize_blocks(values, size, blocks);
    for (size_t i = 0; i < size / 32; i++, bytes += 2 + sizeof blocks->values) {
        store_le16(bytes, float_to_f16(blocks[i].scale));
        memcpy(bytes + 2, blocks[i].values, sizeof blocks->values);
    }
}

static void store_head(const struct attention_job *job, const struct kv_plane *plane,
                       const float *values, uint8_t *head, size_t slot) {
    _Alignas(64) uint8_t bytes[MAX_HEAD_SIZE * sizeof(float)];
    if (plane->type->id == TYPE_F16)
        job->kernels->to_f16(values, plane->channels, bytes);
    else if (plane->type->id == TYPE_Q8_0)
        encode_q8(job, values, plane->channels, bytes);
    else
        type_encode(plane->type, values, NULL, plane->channels, bytes);
    kv_plane_store(plane, head, slot, bytes);
}

static void store_task(void *argument, size_t task, int thread) {
    const struct attention_job *job = argument;
    const struct attention *attention = job->attention;
    const struct batch *batch = job->cpu->batch;
    size_t tasks_for_head = divide_up(batch->count, STORE_TOKENS), kv_head = task / tasks_for_head;
    size_t first = task % tasks_for_head * STORE_TOKENS;
    size_t key_column = kv_head * job->key_size, value_column = kv_head * job->value_size;
    float *prepared = thread_scratch(job->cpu, thread);
    const struct segment *segment = batch->segments;
    for (size_t row = first; row < min_size(first + STORE_TOKENS, batch->count); row++) {
        while (row >= segment->first_row + segment->count)
            segment++;
        size_t ahead = min_size(row + PREFETCH_ROWS, batch->count - 1);
        prefetch_head(row_at(attention->keys, ahead) + key_column, job->key_size);
        prefetch_head(row_at(attention->values, ahead) + value_column, job->value_size);
        size_t position = segment->position + row - segment->first_row;
        uint8_t *head = head_at(job, segment, position, kv_head);
        prepare_head(job, row_at(attention->keys, row) + key_column, row, attention->key_norm,
                     prepared);
        store_head(job, &job->cache->keys, prepared, head, position % PAGE_POSITIONS);
        const float *value = row_at(attention->values, row) + value_column;
        if (attention->normalize_values) {
            job->kernels->rms_norm(value, NULL, job->value_size, attention->key_norm.epsilon,
                                   prepared);
            value = prepared;
        }
        store_head(job, &job->cache->values, value, head, position % PAGE_POSITIONS);
    }
}

/* One tile of queries on one KV head, with a thread's memory for it. */
struct tile_work {
    const struct attention_job *job;
    struct query_tile tile;
    size_t kv_head;
    float *queries, *merged, *results, *scores;
};

static struct tile_work tile_work(const struct attention_job *job, size_t task, int thread) {
    const struct query_tile *tiles = (const void *)job->plan->query_tiles.data;
    size_t count = job->plan->query_tile_count, part = TILE_QUERIES * job->stride;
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

static size_t row_of(const struct tile_work *work, size_t query) {
    return work->tile.segment->first_row + token_of(work, query);
}

static size_t position_of(const struct tile_work *work, size_t query) {
    return work->tile.segment->position + token_of(work, query);
}

/* The query as it was projected, with any gates after it. */
static const float *raw_query(const struct tile_work *work, size_t query) {
    const struct attention *attention = work->job->attention;
    return row_at(attention->queries, row_of(work, query)) +
           head_of(work, query) *
               (work->job->key_size + (attention->gated ? work->job->value_size : 0));
}

static void prepare_queries(const struct tile_work *work) {
    const struct attention_job *job = work->job;
    for (size_t i = 0; i < work->tile.count; i++)
        prefetch_head(raw_query(work, i), job->key_size);
    for (size_t i = 0; i < work->tile.count; i++) {
        float *query = work->queries + i * job->stride;
        prepare_head(job, raw_query(work, i), row_of(work, i), job->attention->query_norm, query);
        job->kernels->scale(query, job->key_size, job->attention->scale, query);
    }
}

/* Empty unless begin < end. */
struct position_range {
    size_t begin, end;
};

static struct position_range visible(const struct tile_work *work, size_t query) {
    const struct segment *segment = work->tile.segment;
    if (work->job->attention->bidirectional)
        return (struct position_range){0, segment->position + segment->count};
    size_t end = position_of(work, query) + 1, window = work->job->cache->layout.window;
    return (struct position_range){window && end > window ? end - window : 0, end};
}

static struct position_range within_span(struct position_range range, size_t span) {
    return (struct position_range){max_size(range.begin, span * SPAN_POSITIONS),
                                   min_size(range.end, (span + 1) * SPAN_POSITIONS)};
}

static struct position_range whole_groups(struct position_range range) {
    return (struct position_range){range.begin / 16 * 16, round_up(range.end, 16)};
}

static size_t page_end(size_t position, size_t end) {
    return min_size(round_up(position + 1, PAGE_POSITIONS), end);
}

/* Where a query's walk goes after this page: a span's keys, its values, the next span's keys. Pages
 * lie too far apart for the processor to foresee that. */
static const uint8_t *next_numbers(const struct tile_work *work, const struct kv_plane *plane,
                                   size_t position) {
    const struct segment *segment = work->tile.segment;
    const struct kv_cache *cache = work->job->cache;
    size_t next = round_up(position + 1, PAGE_POSITIONS);
    bool is_last = next >= segment->position + segment->count;
    if (plane == &cache->keys && (is_last || next % SPAN_POSITIONS == 0)) {
        plane = &cache->values;
        next = max_size(position - position % SPAN_POSITIONS, visible(work, 0).begin);
    } else if (is_last || next % SPAN_POSITIONS == 0) {
        plane = &cache->keys;
        next = is_last ? position : next;
    }
    return head_at(work->job, segment, next, work->kv_head) + plane->numbers;
}

/* Points a matmul at a plane of the page that holds `position`, from that position on. */
static void aim(struct float_matmul *matmul, const struct tile_work *work,
                const struct kv_plane *plane, size_t position) {
    const uint8_t *head = head_at(work->job, work->tile.segment, position, work->kv_head);
    size_t slot = position % PAGE_POSITIONS;
    matmul->terms = head + plane->numbers + slot * plane->position_stride;
    matmul->ahead = next_numbers(work, plane, position);
    matmul->group_stride = 16 * plane->number_bytes;
    matmul->format = term_format_of(plane->type);
    if (plane->type->id == TYPE_Q8_0) {
        matmul->scales = head + plane->scales + 2 * slot;
        matmul->format = plane == &work->job->cache->keys ? TERMS_SCALED_KEYS : TERMS_SCALED_VALUES;
    }
}

static void score(const struct tile_work *work, size_t first, size_t count,
                  struct position_range range) {
    const struct attention_job *job = work->job;
    struct float_matmul matmul = {.factors = work->queries + first * job->stride,
                                  .factor_stride = job->stride,
                                  .rows = count,
                                  .depth = job->key_size,
                                  .depth_stride = job->cache->keys.group_stride,
                                  .sum_stride = SPAN_POSITIONS};
    range = whole_groups(range);
    for (size_t position = range.begin; position < range.end;
         position = page_end(position, range.end)) {
        aim(&matmul, work, &job->cache->keys, position);
        matmul.groups = (page_end(position, range.end) - position) / 16;
        matmul.sums = work->scores + position % SPAN_POSITIONS;
        job->kernels->multiply_floats(&matmul);
    }
}

static void penalize_distance(const struct tile_work *work, size_t query, float *scores,
                              struct position_range range) {
    float slope = work->job->attention->slopes->data[head_of(work, query)];
    int32_t offset = (int32_t)range.begin - (int32_t)position_of(work, query);
    scores += range.begin % SPAN_POSITIONS;
    for (int32_t i = 0; i < (int32_t)(range.end - range.begin); i++)
        scores[i] -= slope * fabsf((float)(offset + i));
}

/* Turns a query's scores into weights. Those beside the range may be NaN from a stale page. */
static struct softmax_totals soften(const struct kernels *kernels, float *scores,
                                    struct position_range range) {
    size_t begin = range.begin % SPAN_POSITIONS, end = begin + range.end - range.begin;
    struct position_range padded = whole_groups((struct position_range){begin, end});
    for (size_t i = padded.begin; i < begin; i++)
        scores[i] = -INFINITY;
    for (size_t i = end; i < padded.end; i++)
        scores[i] = -INFINITY;
    scores += padded.begin;
    float maximum = kernels->maximum(scores, padded.end - padded.begin);
    return (struct softmax_totals){
        maximum, kernels->exp_sum(scores, padded.end - padded.begin, maximum, scores)};
}

static void add_values(const struct tile_work *work, size_t first, size_t count,
                       struct position_range range, float *results) {
    const struct attention_job *job = work->job;
    struct float_matmul matmul = {.factor_stride = SPAN_POSITIONS,
                                  .rows = count,
                                  .groups = job->cache->values.padded_channels / 16,
                                  .depth_stride = job->cache->values.position_stride,
                                  .sums = results + first * job->stride,
                                  .sum_stride = job->stride,
                                  .resume = true};
    for (size_t position = range.begin; position < range.end;
         position = page_end(position, range.end)) {
        aim(&matmul, work, &job->cache->values, position);
        matmul.factors = work->scores + first * SPAN_POSITIONS + position % SPAN_POSITIONS;
        matmul.depth = page_end(position, range.end) - position;
        job->kernels->multiply_floats(&matmul);
    }
}

/* The results of up to GROUP_QUERIES queries over one span. */
static void attend_group(const struct tile_work *work, size_t first, size_t count, size_t span,
                         float *results) {
    const struct attention_job *job = work->job;
    memset(results, 0, count * job->stride * sizeof(float));
    struct position_range ranges[GROUP_QUERIES], any = {SIZE_MAX, 0}, all = {0, SIZE_MAX};
    for (size_t i = 0; i < count; i++) {
        ranges[i] = within_span(visible(work, first + i), span);
        any = (struct position_range){min_size(any.begin, ranges[i].begin),
                                      max_size(any.end, ranges[i].end)};
        all = (struct position_range){max_size(all.begin, ranges[i].begin),
                                      min_size(all.end, ranges[i].end)};
    }
    if (any.begin >= any.end)
        return;
    if (all.begin >= all.end)
        all = (struct position_range){any.end, any.end};
    score(work, first, count, any);

    /* Each query adds its positions in order: its own, those that all see, and its own again. */
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].begin >= ranges[i].end)
            continue;
        float *scores = work->scores + i * SPAN_POSITIONS;
        if (job->attention->slopes)
            penalize_distance(work, first + i, scores, ranges[i]);
        *totals_of(job->cache, results + i * job->stride) = soften(job->kernels, scores, ranges[i]);
        add_values(work, i, 1,
                   (struct position_range){ranges[i].begin, min_size(ranges[i].end, all.begin)},
                   results);
    }
    add_values(work, 0, count, all, results);
    for (size_t i = 0; i < count; i++)
        add_values(work, i, 1, (struct position_range){all.end, ranges[i].end}, results);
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
    job->kernels->blend(result, job->value_size, new_factor, old_factor, merged);
    all->sum = all->sum * old_factor + part.sum * new_factor;
    all->maximum = rises ? part.maximum : all->maximum;
}

static size_t first_span(const struct tile_work *work) {
    return visible(work, 0).begin / SPAN_POSITIONS;
}

/* `span` counts from the tile's first. */
static float *shared_results(const struct attention_job *job, size_t task, size_t span) {
    float *results = (void *)job->plan->span_results.data;
    return results + (task * job->plan->shared_spans + span) * TILE_QUERIES * job->stride;
}

static void span_task(void *argument, size_t task, int thread) {
    const struct attention_job *job = argument;
    size_t span = task % job->plan->shared_spans, tile = task / job->plan->shared_spans;
    struct tile_work work = tile_work(job, tile, thread);
    prepare_queries(&work);
    attend_span(&work, first_span(&work) + span, shared_results(job, tile, span));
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
    job->kernels->scale(merged, job->value_size, 1 / totals_of(job->cache, merged)->sum, out);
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
    size_t first = first_span(&work),
           end = divide_up(visible(&work, count - 1).end, SPAN_POSITIONS);
    for (size_t span = first; span < end; span++) {
        float *results = shared ? shared_results(job, task, span - first) : work.results;
        if (!shared)
            attend_span(&work, span, results);
        for (size_t i = 0; i < count; i++)
            merge_result(job, results + i * job->stride, work.merged + i * job->stride);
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
        pool_run(cpu->pool, store_task, &job,
                 layout->kv_heads * divide_up(cpu->batch->count, STORE_TOKENS));
    pool_run(cpu->pool, span_task, &job, tasks * plan->shared_spans);
    pool_run(cpu->pool, tile_task, &job, tasks);
}
