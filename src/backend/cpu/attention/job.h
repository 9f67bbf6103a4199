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

struct attention_job {
    const struct cpu *cpu;
    const struct kernels *kernels;
    const struct attention *attention;
    const struct cpu_attention_plan *plan;
    const struct kv_cache *cache;
    size_t key_size, value_size, group, stride;
};

/* One tile of queries on one KV head, with a thread's memory for it. */
struct tile_work {
    const struct attention_job *job;
    struct query_tile tile;
    size_t kv_head;
    float *queries, *merged; /* for the tile */
    float *results, *scores; /* for a group of it */
};

/* The floats from one query's result to the next, and from one prepared query to the next. */
static inline size_t result_stride(const struct kv_cache *cache) {
    return max_size(round_up(cache->keys.channels, 16), cache->values.padded_channels) + 16;
}

static inline struct softmax_totals *totals_of(const struct kv_cache *cache, float *result) {
    return (struct softmax_totals *)(result + cache->values.padded_channels);
}

static inline uint8_t *head_at(const struct attention_job *job, const struct segment *segment,
                               size_t position, size_t kv_head) {
    uint32_t page = segment->pages[job->attention->cache][position / PAGE_POSITIONS];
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
           head_of(work, query) *
               (work->job->key_size + (attention->gated ? work->job->value_size : 0));
}

static inline struct position_range visible(const struct tile_work *work, size_t query) {
    const struct segment *segment = work->tile.segment;
    if (work->job->attention->bidirectional)
        return (struct position_range){0, segment->position + segment->count};
    size_t end = position_of(work, query) + 1, window = work->job->cache->layout.window;
    return (struct position_range){window && end > window ? end - window : 0, end};
}

/* What any query of the tile sees. */
static inline struct position_range visible_to_tile(const struct tile_work *work) {
    return (struct position_range){visible(work, 0).begin, visible(work, work->tile.count - 1).end};
}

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
    struct span_plane keys, values;
    const struct tile_work *work;
    size_t first_position;
    bool is_whole; /* every query sees all of it */
    bool has_value_scales;
};

void span_open(struct span *span, const struct tile_work *work, size_t index);
/* The results of up to GROUP_QUERIES queries, from the tile's query `first` on. Groups must come in
 * order. */
void span_attend(struct span *span, size_t first, size_t count, float *results);

#endif
