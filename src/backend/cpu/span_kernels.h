/* What the kernels of integer attention take. */
#ifndef QUERN_BACKEND_CPU_SPAN_KERNELS_H
#define QUERN_BACKEND_CPU_SPAN_KERNELS_H

#include "backend/constants.h"
#include "backend/kv_types.h"

#define SPAN_PAGES ((size_t)4)
#define SPAN_POSITIONS (SPAN_PAGES * PAGE_POSITIONS)
/* Queries that one kernel call takes together. */
#define GROUP_QUERIES ((size_t)6)

/* Empty unless begin < end. */
struct position_range {
    size_t begin, end;
};

static inline struct position_range rounded_out(struct position_range range, size_t unit) {
    return (struct position_range){range.begin / unit * unit, round_up(range.end, unit)};
}

static inline size_t page_end(size_t position, size_t end) {
    return min_size(round_up(position + 1, PAGE_POSITIONS), end);
}

/* One head's keys, or its values, in the pages of a span. Integers are little-endian. Keys lie as
 * [pair of channels][position], and values as [pair of positions][channel]. */
struct span_plane {
    _Alignas(64) float scales[SPAN_POSITIONS];
    enum kv_type type;
    size_t channels; /* with padding, which makes values a multiple of 16 */
    const uint8_t *numbers[SPAN_PAGES];
    /* Memory to start loading meanwhile: `ahead_step` bytes for each 64 that are read. */
    const uint8_t *ahead[SPAN_PAGES];
    size_t ahead_step;
};

/* A query's result over some positions is its weighted values, padded, and then these. */
struct softmax_totals {
    float maximum, sum; /* the sum is 0 if there were no positions */
};

struct query_group {
    size_t count;
    /* Of the span. What lies outside may be stale, and even NaN. */
    struct position_range ranges[GROUP_QUERIES], any;
    const void *queries; /* each an integer_query, for integer keys */
    float *scores;       /* [query][SPAN_POSITIONS] */
    float *results;      /* zeros at first */
    size_t stride;       /* of queries and of results, in floats */
};

static inline const struct integer_query *query_at(const struct query_group *group, size_t index) {
    return (const void *)((const float *)group->queries + index * group->stride);
}

#endif
