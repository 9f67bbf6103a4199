/* Cuts a batch's attention into tiles, and lays out each thread's memory for them. */
#include "backend/cpu/attention/job.h"

#include "backend/cpu/cpu.h"

/* A tile reads the whole context, so a large one waits less on memory. */
#define MAX_TILE_QUERIES (16 * GROUP_QUERIES)
#define MIN_TILE_QUERIES (4 * GROUP_QUERIES)

/* A tile rearranges each span of latents for itself, which takes more queries to repay. */
static size_t min_tile_queries(const struct kv_layout *layout) {
    return layout->latent ? 3 * MIN_TILE_QUERIES : MIN_TILE_QUERIES;
}

/* The most entries that a token attends to, in a sequence of `count` positions. */
static size_t most_attended(const struct kv_layout *layout, size_t count) {
    size_t entries = kv_entries(layout, count);
    return layout->max_dense ? min_size(entries, layout->max_dense) : entries;
}

static size_t tile_floats(const struct cpu_attention_plan *plan) {
    return (2 * plan->tile_queries + GROUP_QUERIES) * result_stride(plan->cache) +
           2 * GROUP_QUERIES * SPAN_POSITIONS;
}

size_t attention_thread_bytes(const struct cpu_attention_plan *plan) {
    const struct kv_cache *cache = plan->cache;
    return tile_floats(plan) * sizeof(float) +
           SPAN_PAGES *
               (latent_page_bytes(cache) + (cache->layout.max_dense ? cache->head_bytes : 0));
}

size_t usual_attention_thread_bytes(const struct kv_layout *layout) {
    size_t keys = layout->key_size + 16, values = layout->value_size + 16;
    size_t stride = layout->latent ? keys + values : max_size(keys, values);
    size_t channels = (layout->latent ? values : 0) + (layout->max_dense ? keys + values : 0);
    return (2 * MAX_TILE_QUERIES + GROUP_QUERIES) * stride * sizeof(float) +
           SPAN_POSITIONS * channels * sizeof(int16_t);
}

/* How many of a segment's tokens come before the first that attends to a list. */
static size_t dense_tokens(const struct kv_layout *layout, const struct segment *segment) {
    size_t end = (layout->max_dense + 1) * max_size(layout->ratio, 1) - 1;
    return layout->max_dense ? min_size(end - min_size(end, segment->position), segment->count)
                             : segment->count;
}

/* A token that has a list is a tile of its own. */
static bool cut_tiles(const struct batch *batch, struct cpu_attention_plan *plan, size_t size,
                      quern_error *error) {
    const struct kv_layout *layout = &plan->cache->layout;
    size_t group = layout->heads / layout->kv_heads;
    size_t max_tiles =
        batch->count * group / size + batch->segment_count + (layout->max_dense ? batch->count : 0);
    if (!scratch_reserve(&plan->query_tiles, max_tiles * sizeof(struct query_tile), error))
        return false;
    struct query_tile *tiles = (void *)plan->query_tiles.data;
    plan->query_tile_count = plan->tile_queries = 0;
    for (const struct segment *segment = batch->segments;
         segment < batch->segments + batch->segment_count; segment++) {
        size_t dense = dense_tokens(layout, segment) * group;
        for (size_t first = 0, count; first < segment->count * group; first += count) {
            count = first < dense ? min_size(size, dense - first) : group;
            tiles[plan->query_tile_count++] = (struct query_tile){segment, first, count};
            plan->tile_queries = max_size(plan->tile_queries, count);
        }
    }
    return true;
}

/* Each token in hand has a row of scores, and one for the best of each block of them. */
static size_t indexer_bytes(size_t entries, size_t tokens) {
    return 2 * min_size(tokens, SELECT_TOKENS) * round_up(entries, SPAN_POSITIONS) * sizeof(float);
}

bool attention_plan(const struct cpu *cpu, struct cpu_attention_plan *plan, quern_error *error) {
    const struct batch *batch = cpu->batch;
    const struct kv_layout *layout = &plan->cache->layout;
    size_t threads = (size_t)pool_size(cpu->pool), longest = 0, widest_block = 0;
    for (const struct segment *own = batch->segments; own < batch->segments + batch->segment_count;
         own++) {
        longest = max_size(longest, max_size(own->position + own->count, own->block_end));
        widest_block = max_size(widest_block, own->block_end - own->block_begin);
    }
    longest = most_attended(layout, longest);
    if (!layout->value_size) {
        plan->tile_queries = layout->heads;
        plan->score_stride = round_up(longest, SPAN_POSITIONS);
        return scratch_reserve(&plan->span_results, indexer_bytes(longest, batch->count), error);
    }
    /* Tiles shrink until each thread has two. */
    size_t for_thread = batch->count * layout->heads / threads;
    size_t size = max_size(min_size(round_up(for_thread / 2, GROUP_QUERIES), MAX_TILE_QUERIES),
                           min_tile_queries(layout));
    if (!cut_tiles(batch, plan, size, error))
        return false;
    /* Threads that would be idle share out the spans. Every span's results then pass through
     * memory, so that is only for batches too small to give each thread a tile. */
    size_t tasks = plan->query_tile_count * layout->kv_heads;
    size_t spans = divide_up(longest, SPAN_POSITIONS);
    if (layout->window)
        spans =
            min_size(spans, divide_up(layout->window + size + widest_block, SPAN_POSITIONS) + 1);
    bool shares = threads > 1 && tasks < 4 * threads && for_thread < min_tile_queries(layout);
    plan->shared_spans = shares && spans > 1 ? spans : 0;
    size_t results = tasks * plan->shared_spans * plan->tile_queries;
    return scratch_reserve(&plan->span_results,
                           results * result_stride(plan->cache) * sizeof(float), error);
}

/* The spans' results are largest for the largest batch that attention_plan shares out by span. */
size_t cpu_attention_bytes(const struct kv_layout *layout, size_t context, int threads) {
    size_t count = (size_t)threads, queries = count * min_tile_queries(layout);
    size_t seen = layout->window ? min_size(context, layout->window + SPAN_POSITIONS)
                                 : most_attended(layout, context);
    if (!layout->value_size)
        return indexer_bytes(seen, SELECT_TOKENS);
    size_t stride = round_up(max_size(layout->key_size, layout->value_size), 16) + 16;
    bool shares = count > 1 && layout->kv_heads < 4 * count && layout->heads < queries;
    return shares ? queries * divide_up(seen, SPAN_POSITIONS) * stride * sizeof(float) : 0;
}

struct attention_job attention_job_for(const struct cpu *cpu, const struct attention *attention) {
    const struct cpu_attention_plan *plan = &cpu->plans[attention->cache];
    const struct kv_layout *layout = &plan->cache->layout;
    return (struct attention_job){.cpu = cpu,
                                  .kernels = &cpu->kernels,
                                  .attention = attention,
                                  .plan = plan,
                                  .cache = plan->cache,
                                  .key_size = layout->key_size,
                                  .value_size = layout->value_size,
                                  .group = layout->heads / layout->kv_heads,
                                  .stride = result_stride(plan->cache),
                                  .latent_size = layout->latent ? layout->value_size : 0};
}

struct tile_work work_on(const struct attention_job *job, struct query_tile tile, size_t kv_head,
                         int thread) {
    size_t part = job->plan->tile_queries * job->stride;
    float *memory = thread_scratch(job->cpu, thread);
    uint8_t *span = (uint8_t *)(memory + tile_floats(job->plan));
    struct tile_work work = {.job = job,
                             .tile = tile,
                             .kv_head = kv_head,
                             .queries = memory,
                             .merged = memory + part,
                             .results = memory + 2 * part,
                             .scores = memory + 2 * part + GROUP_QUERIES * job->stride,
                             .latent_keys = span,
                             .gathered = span + SPAN_PAGES * latent_page_bytes(job->cache)};
    if (token_of(&work, 0) >= dense_tokens(&job->cache->layout, tile.segment))
        work.list = list_at(job->attention->list, row_of(&work, 0)) + 1;
    return work;
}
