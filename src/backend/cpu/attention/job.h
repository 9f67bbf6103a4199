/* What the files of attention share. Each span of absolute positions yields its own maximum, sum
 * and weighted values, and spans merge in order, so the result is the same however the work is
 * batched or shared out. */
#ifndef QUERN_BACKEND_CPU_ATTENTION_JOB_H
#define QUERN_BACKEND_CPU_ATTENTION_JOB_H

#include "backend/cpu/state.h"

/* Queries that pass over the same keys together. Those that share a KV head are numbered by token,
 * then by head. */
struct query_tile {
    const struct segment *segment;
    size_t first, count;
};

/* How many tokens an indexer scores at a time. */
#define SELECT_TOKENS ((size_t)32)

struct attention_job {
    const struct cpu *cpu;
    const struct kernels *kernels;
    const struct attention *attention;
    const struct cpu_attention_plan *plan;
    const struct kv_cache *cache;
    size_t key_size, value_size, group, stride;
    size_t latent_size; /* how much of a head is the value too: all of that, or 0 */
};

/* One tile of queries on one KV head, with a thread's memory for it. */
struct tile_work {
    const struct attention_job *job;
    struct query_tile tile;
    size_t kv_head;
    float *queries, *merged;         /* for the tile */
    float *results, *scores;         /* for a group of it */
    const uint32_t *list;            /* NULL, or the entries that the tile's one token attends to */
    uint8_t *gathered, *latent_keys; /* for a span */
};

/* Where the part of a prepared query starts that meets the latents. */
static inline size_t latent_query_offset(const struct kv_cache *cache) {
    return round_up(cache->keys.channels, 16) + 16;
}

/* The floats from one query's result to the next, and from one prepared query to the next. */
static inline size_t result_stride(const struct kv_cache *cache) {
    size_t values = cache->values.padded_channels + 16;
    return cache->layout.latent ? latent_query_offset(cache) + values
                                : max_size(latent_query_offset(cache), values);
}

static inline size_t latent_page_bytes(const struct kv_cache *cache) {
    return cache->layout.latent ? cache->values.scales - cache->values.numbers : 0;
}

static inline uint32_t *list_at(const struct rows *lists, size_t row) {
    return (void *)row_at(lists, row);
}

static inline struct softmax_totals *totals_of(const struct kv_cache *cache, float *result) {
    return (struct softmax_totals *)(result + cache->values.padded_channels);
}

static inline uint8_t *head_at(const struct attention_job *job, const struct segment *segment,
                               size_t entry, size_t kv_head) {
    uint32_t page = segment->pages[job->attention->cache][entry / PAGE_POSITIONS];
    return job->cache->pages[page] + job->attention->layer * job->cache->layer_stride +
           kv_head * job->cache->head_stride;
}

static inline size_t token_of(const struct tile_work *work, size_t query) {
    return (work->tile.first + query) / work->job->group;
}

static inline size_t head_of(const struct tile_work *work, size_t query) {
    return work->kv_head * work->job->group + (work->tile.first + query) % work->job->group;
}

static inline size_t row_of(const struct tile_work *work, size_t query) {
    return work->tile.segment->first_row + token_of(work, query);
}

static inline size_t position_of(const struct tile_work *work, size_t query) {
    return work->tile.segment->position + token_of(work, query);
}

/* The query as it was projected, with any gates after it. */
static inline const float *raw_query(const struct tile_work *work, size_t query) {
    const struct attention *attention = work->job->attention;
    return row_at(attention->queries, row_of(work, query)) +
           head_of(work, query) * (work->job->latent_size + work->job->key_size +
                                   (attention->gated ? work->job->value_size : 0));
}

/* Of the cache's entries, or of those in the tile's list. */
static inline struct position_range visible(const struct tile_work *work, size_t query) {
    const struct attention *attention = work->job->attention;
    const struct kv_layout *layout = &work->job->cache->layout;
    size_t position = position_of(work, query), window = layout->window;
    if (work->list)
        return (struct position_range){0, work->list[-1]};
    const struct segment *segment = work->tile.segment;
    if (attention->bidirectional && segment->block_end)
        return (struct position_range){segment->block_begin, segment->block_end};
    if (attention->bidirectional) {
        size_t count = segment->position + segment->count;
        size_t reach = window ? window / 2 : count;
        return (struct position_range){position - min_size(position, reach),
                                       min_size(position + reach + 1, count)};
    }
    size_t end = kv_entries(layout, position + 1);
    if (attention->chunked)
        return (struct position_range){position / window * window, end};
    bool sees_ahead = attention->unmasks_blocks && segment->block_end;
    return (struct position_range){window && end > window ? end - window : 0,
                                   sees_ahead ? segment->block_end : end};
}

/* What any query of the tile sees. */
static inline struct position_range visible_to_tile(const struct tile_work *work) {
    return (struct position_range){visible(work, 0).begin, visible(work, work->tile.count - 1).end};
}

/* plan.c */
struct attention_job attention_job_for(const struct cpu *cpu, const struct attention *attention);
struct tile_work work_on(const struct attention_job *job, struct query_tile tile, size_t kv_head,
                         int thread);

/* gather.c */
/* Makes a page, as a cache has it for one head, from up to a page's worth of listed entries. */
void gather_entries(const struct tile_work *work, const uint32_t *list, size_t count,
                    uint8_t *page);
/* Lays out the first `count` values of a page as keys are. */
void values_as_keys(const struct kv_plane *values, const uint8_t *from, size_t count, uint8_t *to);

/* heads.c */
void store_keys_and_values(const struct attention_job *job);
void prepare_queries(const struct tile_work *work);

/* scales.c */
/* Of each position in a page of integer keys or values. */
void read_page_scales(const struct kv_plane *plane, enum kv_part part, const uint8_t *numbers,
                      float *scales);

/* span.c */
/* A tile's view of one span of its KV head. */
struct span {
    struct span_plane keys, values, latents; /* the last are the values, laid out as keys */
    const struct tile_work *work;
    size_t first_position;
    bool is_whole; /* every query sees all of it */
    bool has_value_scales;
};

void span_open(struct span *span, const struct tile_work *work, size_t index);
/* The scores, and the results, of up to GROUP_QUERIES queries from the tile's query `first` on.
 * Groups must come in order. */
struct query_group span_score(struct span *span, size_t first, size_t count);
void span_attend(struct span *span, size_t first, size_t count, float *results);

#endif
