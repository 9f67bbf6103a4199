/* Attention over integer keys and values. A lane is a position for scores, and then a channel. */
#ifndef QUERN_BACKEND_CPU_VECTOR_ATTENTION_H
#define QUERN_BACKEND_CPU_VECTOR_ATTENTION_H

#include "backend/cpu/vector/elementwise.h"
#include "backend/cpu/vector/word_tile.h"

#define PAGE_VECTORS (PAGE_POSITIONS / LANES)
/* Of all a group's queries, rounded up to whole vectors. */
#define GROUP_PAGES ((GROUP_QUERIES * SPAN_PAGES + 15) / 16 * 16)

INLINE void score_tile(enum word_form form, size_t rows, size_t vectors,
                       const struct span_plane *keys, const struct query_group *group, size_t row,
                       size_t position, const uint8_t **ahead) {
    word_totals totals;
    sum_words((struct word_tile){.form = form,
                                 .rows = rows,
                                 .vectors = vectors,
                                 .factors = (const uint8_t *)(query_at(group, row) + 1),
                                 .factor_stride = group->stride * sizeof(float),
                                 .terms = keys->numbers[position / PAGE_POSITIONS] +
                                          position % PAGE_POSITIONS * lane_bytes(form),
                                 .term_stride = PAGE_POSITIONS * lane_bytes(form),
                                 .runs = keys->channels / 8,
                                 .ahead = ahead,
                                 .ahead_step = keys->ahead_step},
              totals);
    float *scores = group->scores + row * SPAN_POSITIONS + position;
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        vfloat scale = splat(query_at(group, row + r)->scale);
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            store_floats(scores + r * SPAN_POSITIONS + v * LANES,
                         to_floats(totals[r][v]) *
                             load_floats(keys->scales + position + v * LANES) * scale);
    }
}

INLINE void score_pages(enum word_form form, const struct span_plane *keys,
                        const struct query_group group) {
    struct position_range range = rounded_out(group.any, 16);
    for (size_t first = range.begin; first < range.end; first = page_end(first, range.end)) {
        const uint8_t *ahead = keys->ahead[first / PAGE_POSITIONS];
        FOR_EACH_TILE(group.count, page_end(first, range.end) - first,
                      score_tile(form, rows, vectors, keys, &group, row, first + lane, &ahead));
    }
}

static void score_integers(const struct span_plane *keys, const struct query_group *group) {
    if (keys->type == KV_I16)
        score_pages(WORDS_I16, keys, *group);
    else
        score_pages(WORDS_BYTE_PAIRS, keys, *group);
}

INLINE bool has_whole_page(struct position_range range, size_t first) {
    return range.begin <= first && range.end >= first + PAGE_POSITIONS;
}

/* `other` in the lanes, of positions from `first` on, that are outside the range. */
INLINE vfloat masked(vfloat values, struct position_range range, size_t first, float other) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vint positions = (vint)load_words(lanes) + (int32_t)first;
    return (vfloat)choose((positions >= (int32_t)range.begin) & (positions < (int32_t)range.end),
                          (vword)values, (vword)splat(other));
}

INLINE float highest_score(const float *scores, struct position_range range) {
    vfloat highest[2] = {splat(-INFINITY), splat(-INFINITY)};
    for (size_t first = rounded_out(range, PAGE_POSITIONS).begin; first < range.end;
         first += PAGE_POSITIONS) {
        if (has_whole_page(range, first)) {
            UNROLL
            for (size_t v = 0; v < PAGE_VECTORS; v++)
                highest[v % 2] = larger(load_floats(scores + first + v * LANES), highest[v % 2]);
        } else {
            for (size_t i = first; i < first + PAGE_POSITIONS; i += LANES)
                highest[0] =
                    larger(masked(load_floats(scores + i), range, i, -INFINITY), highest[0]);
        }
    }
    return largest_lane(larger(highest[0], highest[1])) + 0.0f;
}

INLINE vfloat weight_exp(vfloat x) {
    x = larger(splat(EXP_FLOOR), x);
    vfloat rounded = fused(x, splat(EXP_LOG2_E), splat(EXP_ROUNDER));
    vfloat rest = fused(x, splat(EXP_LOG2_E), EXP_ROUNDER - rounded);
    vfloat sum = splat(exp2_coefficients[0]);
    UNROLL
    for (int i = 1; i <= EXP2_DEGREE; i++)
        sum = fused(sum, rest, splat(exp2_coefficients[i]));
    return sum * (vfloat)((vword)rounded << 23);
}

INLINE uint32_t largest_sum(const vfloat *weights) {
    vint largest = {0};
    UNROLL
    for (size_t v = 0; v < GROUP_VECTORS; v++) {
        const vfloat *lane = weights + v;
        vfloat sum =
            (lane[0] + lane[GROUP_VECTORS]) + (lane[2 * GROUP_VECTORS] + lane[3 * GROUP_VECTORS]);
        largest = larger_int(largest, magnitudes(sum));
    }
    return (uint32_t)largest_int_lane(largest);
}

/* A group's weights, times their values' scales, as integers with a scale for each page. */
struct integer_weights {
    _Alignas(64) int16_t numbers[GROUP_QUERIES][SPAN_POSITIONS];
    float scales[GROUP_PAGES]; /* [query][page] */
};

/* scale_to, for a vector of pages. */
INLINE void find_scales(const uint32_t *sums, float *scales, float *multipliers) {
    vfloat largest = load_floats(sums), limit = splat(MAX_WEIGHT_SUM);
    vfloat least = splat(MIN_SCALED_MAGNITUDE), checked = fused(largest, splat(0), largest);
    store_floats(scales, zero_below(checked / limit, largest, least));
    store_floats(multipliers, zero_below(limit / checked, largest, least));
}

/* With a multiplier of NaN the numbers are arbitrary, but so is the scale NaN. */
INLINE void round_weights(const vfloat *weights, float multiplier, int16_t *out) {
    UNROLL
    for (size_t v = 0; v < PAGE_VECTORS; v += 2) {
        vword halves = narrow_ints(round_to_int(weights[v] * multiplier),
                                   round_to_int(weights[v + 1] * multiplier));
        memcpy(out + v * LANES, &halves, sizeof halves);
    }
}

INLINE void soften_page(bool is_whole, const float *scores, const float *scales, float maximum,
                        struct position_range range, size_t first, vfloat *sums, vfloat *weights) {
    UNROLL
    for (size_t v = 0; v < PAGE_VECTORS; v++) {
        size_t i = first + v * LANES;
        vfloat score = load_floats(scores + i), scale = load_floats(scales + i);
        vfloat weight = weight_exp((is_whole ? score : masked(score, range, i, maximum)) - maximum);
        weight = is_whole ? weight : masked(weight, range, i, 0);
        sums[v % GROUP_VECTORS] += weight;
        weights[v] = weight * (is_whole ? scale : masked(scale, range, i, 0));
    }
}

/* Each step is done for all queries before the next, so that their long chains overlap. */
static void soften_group(const struct span_plane *values, const struct query_group *group,
                         struct integer_weights *out) {
    struct position_range pages = rounded_out(group->any, PAGE_POSITIONS);
    float maxima[GROUP_QUERIES], multipliers[GROUP_PAGES];
    uint32_t largest[GROUP_PAGES] = {0};
    vfloat weights[GROUP_QUERIES][SPAN_POSITIONS / LANES];
    for (size_t row = 0; row < group->count; row++)
        maxima[row] = highest_score(group->scores + row * SPAN_POSITIONS, group->ranges[row]);
    for (size_t row = 0; row < group->count; row++) {
        const float *scores = group->scores + row * SPAN_POSITIONS;
        struct position_range range = group->ranges[row];
        vfloat sums[GROUP_VECTORS] = {0};
        for (size_t first = pages.begin; first < pages.end; first += PAGE_POSITIONS) {
            vfloat *own = weights[row] + first / LANES;
            if (has_whole_page(range, first))
                soften_page(true, scores, values->scales, maxima[row], range, first, sums, own);
            else
                soften_page(false, scores, values->scales, maxima[row], range, first, sums, own);
            largest[row * SPAN_PAGES + first / PAGE_POSITIONS] = largest_sum(own);
        }
        *(struct softmax_totals *)(group->results + row * group->stride + values->channels) =
            (struct softmax_totals){maxima[row], sum_group(sums)};
    }
    for (size_t i = 0; i < group->count * SPAN_PAGES; i += LANES)
        find_scales(largest + i, out->scales + i, multipliers + i);
    for (size_t row = 0; row < group->count; row++)
        for (size_t first = pages.begin; first < pages.end; first += PAGE_POSITIONS)
            round_weights(weights[row] + first / LANES,
                          multipliers[row * SPAN_PAGES + first / PAGE_POSITIONS],
                          out->numbers[row] + first);
}

/* The positions are whole runs of one page. */
INLINE void weigh_tile(enum word_form form, size_t rows, size_t vectors,
                       const struct span_plane *values, const struct query_group *group,
                       const struct integer_weights *weights, size_t row, size_t channel,
                       struct position_range range, const uint8_t **ahead) {
    size_t page = range.begin / PAGE_POSITIONS, size = lane_bytes(form);
    struct word_tile tile = {
        .form = form,
        .rows = rows,
        .vectors = vectors,
        .factors = (const uint8_t *)(weights->numbers[row] + range.begin),
        .factor_stride = sizeof weights->numbers[0],
        .terms = values->numbers[page] +
                 size * (channel + range.begin % PAGE_POSITIONS / 2 * values->channels),
        .term_stride = size * values->channels,
        .runs = (range.end - range.begin) / 8,
        .ahead = ahead,
        .ahead_step = values->ahead_step};
    word_totals totals;
    sum_words(tile, totals);
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        float *result = group->results + (row + r) * group->stride + channel;
        vfloat scale = splat(weights->scales[(row + r) * SPAN_PAGES + page]);
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            store_floats(result + v * LANES,
                         fused(to_floats(totals[r][v]), scale, load_floats(result + v * LANES)));
    }
}

INLINE void weigh_pages(enum word_form form, const struct span_plane *values,
                        const struct query_group group) {
    struct integer_weights weights;
    soften_group(values, &group, &weights);
    struct position_range all = rounded_out(group.any, 8);
    for (size_t first = all.begin; first < all.end; first = page_end(first, all.end)) {
        struct position_range range = {first, page_end(first, all.end)};
        const uint8_t *ahead = values->ahead[first / PAGE_POSITIONS];
        FOR_EACH_TILE(
            group.count, values->channels,
            weigh_tile(form, rows, vectors, values, &group, &weights, row, lane, range, &ahead));
    }
}

static void weigh_integers(const struct span_plane *values, const struct query_group *group) {
    if (values->type == KV_I16)
        weigh_pages(WORDS_I16, values, *group);
    else
        weigh_pages(WORDS_BYTE_PAIRS, values, *group);
}

#endif
