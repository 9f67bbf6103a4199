/* A sparse indexer: scores the entries of a cache that has only keys, and lists the best. */
#include "backend/cpu/attention/job.h"

#include <math.h>

struct select_job {
    struct attention_job attention;
    const struct selection *selection;
    /* The tokens in hand, each of which has a row of scores, made by `parts` tasks. */
    struct query_tile tokens[SELECT_TOKENS];
    size_t token_count, parts;
};

static float *scores_of(const struct select_job *job, size_t token) {
    const struct cpu_attention_plan *plan = job->attention.plan;
    return (float *)plan->span_results.data + 2 * token * plan->score_stride;
}

static void score_task(void *argument, size_t task, int thread) {
    const struct select_job *job = argument;
    struct tile_work work = work_on(&job->attention, job->tokens[task / job->parts], 0, thread);
    const struct rows *weights = job->selection->weights;
    size_t spans = divide_up(visible(&work, 0).end, SPAN_POSITIONS), part = task % job->parts;
    prepare_queries(&work);
    for (size_t index = spans * part / job->parts; index < spans * (part + 1) / job->parts;
         index++) {
        float *out = scores_of(job, task / job->parts) + index * SPAN_POSITIONS;
        struct span span;
        span_open(&span, &work, index);
        memset(out, 0, SPAN_POSITIONS * sizeof *out);
        for (size_t first = 0; first < work.tile.count; first += GROUP_QUERIES) {
            struct query_group group =
                span_score(&span, first, min_size(GROUP_QUERIES, work.tile.count - first));
            job->attention.kernels->finish(&(struct epilogue){
                .sums = group.scores,
                .out = out,
                .rows = group.count,
                .width = round_up(group.any.end, 16),
                .sum_stride = SPAN_POSITIONS,
                .combine = COMBINE_ADD,
                .activation = ACTIVATION_RELU,
                .factors = weights ? row_at(weights, row_of(&work, 0)) + first : NULL});
        }
    }
}

/* Orders as the floats do. */
static uint32_t rank_of(float score) {
    uint32_t bits = float_to_bits(score);
    return bits ^ ((0 - (bits >> 31)) | 0x80000000);
}

/* Lists the best `top` of more than that many, ascending. It finds the last one's rank a byte at a
 * time. */
static void list_best(const float *scores, size_t count, size_t top, uint32_t *list) {
    uint32_t last = 0, known = 0;
    size_t ties = top; /* how many are still wanted of those that match what is known */
    for (int shift = 24; shift >= 0; known |= 0xffu << shift, shift -= 8) {
        uint32_t counts[256] = {0}, digit = 255;
        for (size_t i = 0; i < count; i++)
            if ((rank_of(scores[i]) & known) == last)
                counts[rank_of(scores[i]) >> shift & 0xff]++;
        for (; counts[digit] < ties; digit--)
            ties -= counts[digit];
        last |= digit << shift;
    }
    for (size_t i = 0, listed = 0; listed < top; i++) {
        bool is_tie = rank_of(scores[i]) == last && ties;
        ties -= is_tie;
        list[listed] = (uint32_t)i;
        listed += is_tie || rank_of(scores[i]) > last;
    }
}

/* A block is as good as its best entry, and the newest is always kept. */
static void list_blocks(const struct select_job *job, const float *scores, size_t count,
                        float *maxima, uint32_t *list) {
    size_t size = job->selection->block_size, blocks = divide_up(count, size);
    for (size_t i = 0; i + 1 < blocks; i++)
        maxima[i] = job->attention.kernels->maximum(scores + i * size, size);
    maxima[blocks - 1] = INFINITY;
    list[0] = (uint32_t)min_size(blocks, job->selection->top_blocks);
    list_best(maxima, blocks, list[0], list + 1);
}

static void keep_to_blocks(const uint32_t *list, size_t size, float *scores, size_t count) {
    for (size_t block = 0, next = 0; block * size < count; block++) {
        bool is_listed = next < list[0] && list[1 + next] == block;
        next += is_listed;
        for (size_t i = block * size; !is_listed && i < min_size((block + 1) * size, count); i++)
            scores[i] = -INFINITY;
    }
}

static void choose_task(void *argument, size_t token, int thread) {
    const struct select_job *job = argument;
    const struct selection *selection = job->selection;
    struct tile_work work = work_on(&job->attention, job->tokens[token], 0, thread);
    size_t count = visible(&work, 0).end, row = row_of(&work, 0), spread = selection->spread;
    float *scores = scores_of(job, token);
    if (selection->within_blocks)
        keep_to_blocks(list_at(selection->blocks, row), selection->block_size, scores, count);
    else if (selection->blocks)
        list_blocks(job, scores, count, scores + job->attention.plan->score_stride,
                    list_at(selection->blocks, row));
    uint32_t *list = list_at(selection->list, row) + 1;
    list_best(scores, count, selection->top, list);
    size_t length = selection->top * spread;
    for (size_t i = length; spread > 1 && i-- > 0;)
        list[i] = (uint32_t)(list[i / spread] * spread + i % spread);
    for (size_t i = count * spread; spread > 1 && i <= position_of(&work, 0); i++)
        list[length++] = (uint32_t)i;
    list[-1] = (uint32_t)length;
}

static void select_in_hand(struct select_job *job) {
    struct pool *pool = job->attention.cpu->pool;
    if (!job->token_count)
        return;
    job->parts = min_size(divide_up(2 * (size_t)pool_size(pool), job->token_count),
                          job->attention.plan->score_stride / SPAN_POSITIONS);
    pool_run(pool, score_task, job, job->token_count * job->parts);
    pool_run(pool, choose_task, job, job->token_count);
    job->token_count = 0;
}

void cpu_select(struct backend *backend, const struct attention *attention,
                const struct selection *selection) {
    const struct batch *batch = cpu_of(backend)->batch;
    struct select_job job = {.attention = attention_job_for(cpu_of(backend), attention),
                             .selection = selection};
    const struct kv_layout *layout = &job.attention.cache->layout;
    if (attention->keys)
        store_keys_and_values(&job.attention);
    for (const struct segment *segment = batch->segments;
         segment < batch->segments + batch->segment_count; segment++) {
        for (size_t t = 0; t < segment->count; t++) {
            if (kv_entries(layout, segment->position + t + 1) > selection->top)
                job.tokens[job.token_count++] =
                    (struct query_tile){segment, t * layout->heads, layout->heads};
            if (job.token_count == SELECT_TOKENS)
                select_in_hand(&job);
        }
    }
    select_in_hand(&job);
}
