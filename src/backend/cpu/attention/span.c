/* A group of queries over one span: its scores, their softmax and the weighted values. Positions
 * here count from the span's start. */
#include "backend/cpu/attention/job.h"

#include <math.h>

static struct position_range within(const struct span *span, struct position_range range) {
    size_t first = span->first_position;
    return (struct position_range){max_size(range.begin, first) - first,
                                   min_size(max_size(range.end, first) - first, SPAN_POSITIONS)};
}

/* The cache's own page, or one made of the next entries of the list. */
static const uint8_t *open_page(const struct tile_work *work, size_t position, size_t count) {
    if (!work->list)
        return head_at(work->job, work->tile.segment, position, work->kv_head);
    uint8_t *page =
        work->gathered + position / PAGE_POSITIONS % SPAN_PAGES * work->job->cache->head_bytes;
    gather_entries(work, work->list + position, count, page);
    return page;
}

/* Pages lie too far apart for the processor to foresee the next. One group reads each page once, so
 * it asks for a page's values as it reads the keys, and then for the next span's keys. Several
 * groups share the work of asking for the whole next span. */
void span_open(struct span *span, const struct tile_work *work, size_t index) {
    const struct kv_cache *cache = work->job->cache;
    size_t groups = divide_up(work->tile.count, GROUP_QUERIES);
    span->work = work;
    span->first_position = index * SPAN_POSITIONS;
    span->is_whole = visible(work, work->tile.count - 1).begin <= span->first_position &&
                     visible(work, 0).end >= span->first_position + SPAN_POSITIONS;
    span->has_value_scales = false;
    span->keys.type = cache->keys.type;
    span->keys.channels = cache->keys.padded_channels;
    span->values.type = cache->values.type;
    span->values.channels = cache->values.padded_channels;
    span->latents.type = span->values.type;
    span->latents.channels = span->values.channels;
    span->latents.ahead_step = 0;
    span->keys.ahead_step = span->values.ahead_step = divide_up(64, groups);
    struct position_range all = visible_to_tile(work), seen = within(span, all);
    for (size_t page = 0; page < SPAN_PAGES; page++) {
        size_t position = span->first_position + page * PAGE_POSITIONS;
        span->keys.numbers[page] = span->values.numbers[page] = NULL;
        if (page < seen.begin / PAGE_POSITIONS || page * PAGE_POSITIONS >= seen.end)
            continue;
        size_t count = min_size(PAGE_POSITIONS, seen.end - page * PAGE_POSITIONS);
        const uint8_t *head = open_page(work, position, count);
        const uint8_t *next =
            position + SPAN_POSITIONS < all.end && !work->list
                ? head_at(work->job, work->tile.segment, position + SPAN_POSITIONS, work->kv_head)
                : head;
        if (cache->layout.latent) {
            uint8_t *keys = work->latent_keys + page * latent_page_bytes(cache);
            values_as_keys(&cache->values, head + cache->values.numbers, count, keys);
            span->latents.numbers[page] = span->latents.ahead[page] = keys;
        }
        span->keys.numbers[page] = head + cache->keys.numbers;
        span->values.numbers[page] = head + cache->values.numbers;
        span->keys.ahead[page] =
            groups == 1 ? head + cache->values.numbers : next + cache->keys.numbers;
        span->values.ahead[page] = next + (groups == 1 ? cache->keys : cache->values).numbers;
    }
}

static void read_scales(const struct kv_plane *plane, enum kv_part part, struct span_plane *own) {
    for (size_t page = 0; page < SPAN_PAGES; page++)
        if (own->numbers[page])
            read_page_scales(plane, part, own->numbers[page], own->scales + page * PAGE_POSITIONS);
}

static void move_ahead(struct span_plane *plane) {
    for (size_t page = 0; page < SPAN_PAGES; page++)
        if (plane->numbers[page])
            plane->ahead[page] +=
                plane->ahead_step * plane->channels * kv_number_bytes(plane->type);
}

/* Points a matmul at the page that holds `position`, from that position on. */
static void aim(struct float_matmul *matmul, const struct span_plane *plane, size_t position,
                size_t position_stride) {
    size_t page = position / PAGE_POSITIONS;
    matmul->terms = plane->numbers[page] + position % PAGE_POSITIONS * position_stride;
    matmul->ahead = plane->ahead[page];
    matmul->group_stride = 16 * kv_number_bytes(plane->type);
    matmul->format = plane->type == KV_F16 ? TERMS_F16 : TERMS_F32;
}

static void score_plane(const struct kernels *kernels, const struct span_plane *keys,
                        const struct query_group *group) {
    if (kv_is_integer(keys->type)) {
        kernels->score_integers(keys, group);
        return;
    }
    struct float_matmul matmul = {.factors = group->queries,
                                  .factor_stride = group->stride,
                                  .rows = group->count,
                                  .depth = keys->channels,
                                  .depth_stride = PAGE_POSITIONS * kv_number_bytes(keys->type),
                                  .sum_stride = SPAN_POSITIONS};
    struct position_range range = rounded_out(group->any, 16);
    for (size_t position = range.begin; position < range.end;
         position = page_end(position, range.end)) {
        aim(&matmul, keys, position, kv_number_bytes(keys->type));
        matmul.groups = (page_end(position, range.end) - position) / 16;
        matmul.sums = group->scores + position;
        kernels->multiply_floats(&matmul);
    }
}

/* Passes the scores in `from` through an activation, and combines them with the group's. */
static void finish_scores(const struct span *span, const struct query_group *group,
                          const float *from, enum combine combine, enum activation activation) {
    const struct attention_job *job = span->work->job;
    struct position_range range = rounded_out(group->any, 16);
    job->kernels->finish(&(struct epilogue){.sums = from + range.begin,
                                            .out = group->scores + range.begin,
                                            .rows = group->count,
                                            .width = range.end - range.begin,
                                            .sum_stride = SPAN_POSITIONS,
                                            .out_stride = SPAN_POSITIONS,
                                            .combine = combine,
                                            .activation = activation,
                                            .limit = job->attention->score_cap});
}

static void score_latents(const struct span *span, struct query_group group) {
    const struct attention_job *job = span->work->job;
    const struct query_group whole = group;
    group.queries = (const float *)group.queries + latent_query_offset(job->cache);
    group.scores += job->key_size ? GROUP_QUERIES * SPAN_POSITIONS : 0;
    score_plane(job->kernels, &span->latents, &group);
    if (job->key_size)
        finish_scores(span, &whole, group.scores, COMBINE_ADD, ACTIVATION_NONE);
}

static void read_value_scales(struct span *span) {
    if (span->has_value_scales || !kv_is_integer(span->values.type))
        return;
    read_scales(&span->work->job->cache->values, KV_VALUE, &span->values);
    if (span->work->job->latent_size)
        memcpy(span->latents.scales, span->values.scales, sizeof span->values.scales);
    span->has_value_scales = true;
}

static void penalize_distance(const struct span *span, size_t query, float *scores,
                              struct position_range range) {
    const struct tile_work *work = span->work;
    float slope = work->job->attention->slopes->data[head_of(work, query)];
    int32_t offset = (int32_t)span->first_position - (int32_t)position_of(work, query);
    for (int32_t i = (int32_t)range.begin; i < (int32_t)range.end; i++)
        scores[i] -= slope * fabsf((float)(offset + i));
}

/* Turns a query's scores into weights. Those beside the range may be NaN from a stale page. */
static struct softmax_totals soften(const struct kernels *kernels, float *scores,
                                    struct position_range range) {
    struct position_range padded = rounded_out(range, 16);
    for (size_t i = padded.begin; i < range.begin; i++)
        scores[i] = -INFINITY;
    for (size_t i = range.end; i < padded.end; i++)
        scores[i] = -INFINITY;
    scores += padded.begin;
    float maximum = kernels->maximum(scores, padded.end - padded.begin);
    return (struct softmax_totals){
        maximum, kernels->exp_sum(scores, padded.end - padded.begin, maximum, scores)};
}

static void add_values(const struct span *span, const struct query_group *group, size_t first,
                       size_t count, struct position_range range) {
    const struct attention_job *job = span->work->job;
    struct float_matmul matmul = {.factor_stride = SPAN_POSITIONS,
                                  .rows = count,
                                  .groups = job->cache->values.padded_channels / 16,
                                  .depth_stride = job->cache->values.position_stride,
                                  .sums = group->results + first * job->stride,
                                  .sum_stride = job->stride,
                                  .resume = true};
    for (size_t position = range.begin; position < range.end;
         position = page_end(position, range.end)) {
        aim(&matmul, &span->values, position, matmul.depth_stride);
        matmul.factors = group->scores + first * SPAN_POSITIONS + position;
        matmul.depth = page_end(position, range.end) - position;
        job->kernels->multiply_floats(&matmul);
    }
}

/* Each query adds its positions in order: its own, those that all see, and its own again. */
static void weigh_floats(const struct span *span, const struct query_group *group) {
    const struct attention_job *job = span->work->job;
    const struct position_range *ranges = group->ranges;
    struct position_range all = {ranges[group->count - 1].begin, ranges[0].end};
    if (all.begin >= all.end)
        all = (struct position_range){group->any.end, group->any.end};
    for (size_t i = 0; i < group->count; i++) {
        if (ranges[i].begin >= ranges[i].end)
            continue;
        *totals_of(job->cache, group->results + i * job->stride) =
            soften(job->kernels, group->scores + i * SPAN_POSITIONS, ranges[i]);
        add_values(span, group, i, 1,
                   (struct position_range){ranges[i].begin, min_size(ranges[i].end, all.begin)});
    }
    add_values(span, group, 0, group->count, all);
    for (size_t i = 0; i < group->count; i++)
        add_values(span, group, i, 1, (struct position_range){all.end, ranges[i].end});
}

struct query_group span_score(struct span *span, size_t first, size_t count) {
    const struct tile_work *work = span->work;
    const struct attention_job *job = work->job;
    struct query_group group = {.count = count,
                                .queries = work->queries + first * job->stride,
                                .scores = work->scores,
                                .stride = job->stride};
    for (size_t i = 0; i < count; i++)
        group.ranges[i] = span->is_whole ? (struct position_range){0, SPAN_POSITIONS}
                                         : within(span, visible(work, first + i));
    group.any = (struct position_range){group.ranges[0].begin, group.ranges[count - 1].end};
    if (first == 0 && job->key_size && kv_is_integer(span->keys.type))
        read_scales(&job->cache->keys, KV_KEY, &span->keys);
    if (group.any.begin >= group.any.end)
        return group;

    if (job->key_size)
        score_plane(job->kernels, &span->keys, &group);
    move_ahead(&span->keys);
    if (job->latent_size) {
        read_value_scales(span);
        score_latents(span, group);
    }
    if (job->attention->score_cap > 0)
        finish_scores(span, &group, group.scores, COMBINE_STORE, ACTIVATION_TANH);
    for (size_t i = 0; job->attention->slopes && i < count; i++)
        penalize_distance(span, first + i, group.scores + i * SPAN_POSITIONS, group.ranges[i]);
    return group;
}

void span_attend(struct span *span, size_t first, size_t count, float *results) {
    struct query_group group = span_score(span, first, count);
    group.results = memset(results, 0, count * group.stride * sizeof(float));
    if (group.any.begin >= group.any.end)
        return;
    /* Not sooner, since the values have been on their way while the keys were read. */
    read_value_scales(span);
    if (kv_is_integer(span->values.type))
        span->work->job->kernels->weigh_integers(&span->values, &group);
    else
        weigh_floats(span, &group);
    move_ahead(&span->values);
}
