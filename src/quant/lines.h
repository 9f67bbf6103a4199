/* A group's values stand for scale * level + min: a line. This is what the searches for the best
 * line share, with and without error feedback. Each lane is one group. */
#ifndef QUERN_QUANT_LINES_H
#define QUERN_QUANT_LINES_H

#include "quant/encoding.h"
#include "quant/lanes.h"

/* Between these bounds no sum overflows, and few are subnormal. */
#define SMALLEST_VALUE 1e-12f
#define LARGEST_VALUE 1e9f

/* With irrational strides, any number of tries covers a range, or a square, evenly. */
#define LINE_STRIDE 0.618034f
#define SQUARE_STRIDE_X 0.7548777f
#define SQUARE_STRIDE_Y 0.5698403f

struct line {
    lanes scale, min;
};

struct line_fit {
    struct line line;
    lanes error;
};

/* Weighted sums of 1, the level q, the residual r, and their products. */
struct level_sums {
    lanes one, q, qq, r, qr, rr;
};

/* A scale or a minimum is stored as a number times a unit. */
struct number_store {
    struct number_format format;
    lanes unit, per_unit;
};

struct line_store {
    struct number_store scale, min;
};

/* An encoding's levels, ready for vectors. In a table, passing a threshold adds a rise. */
struct levels {
    lanes low, high;
    bool is_table;
    lanes thresholds[TABLE_SIZE - 1], rises[TABLE_SIZE - 1];
};

struct value_group {
    const struct encoding *encoding;
    const struct levels *levels;
    int size;
    bool has_min;
    const lanes *values, *weights;
    lanes lowest, highest, total_weight;
};

static inline struct number_store store_of(struct number_format format, lanes unit) {
    return (struct number_store){format, unit, ratio(splat(1), unit)};
}

/* The nearest number, or with a `bias` of nearly 1/2 the next away from zero. */
static inline lanes stored_number(const struct number_store *store, lanes value, float bias) {
    struct number_format format = store->format;
    lanes number = clamp(value * store->per_unit, format.low, format.high);
    lanes step = greater(binade(number) * format.precision, splat(format.finest));
    if (bias > 0)
        number += choose(number < 0, -step, step) * bias;
    return round_to(number, step);
}

static inline lanes nearest_stored(const struct number_store *store, lanes value) {
    return stored_number(store, value, 0) * store->unit;
}

static inline lanes stored_at_least(const struct number_store *store, lanes value) {
    return stored_number(store, value, 0.49f) * store->unit;
}

static inline void prepare_levels(const struct encoding *encoding, struct levels *levels) {
    const int8_t *table = encoding->table;
    levels->low = splat((float)encoding->low);
    levels->high = splat((float)encoding->high);
    levels->is_table = table != NULL;
    for (int i = 0; table && i < TABLE_SIZE - 1; i++) {
        levels->thresholds[i] = splat(0.5f * (float)(table[i] + table[i + 1]));
        levels->rises[i] = splat((float)(table[i + 1] - table[i]));
    }
}

static inline lanes nearest_level(const struct levels *levels, bool is_table, lanes position) {
    if (!is_table)
        return round_to(lesser(greater(position, levels->low), levels->high), splat(1));
    lanes level = levels->low;
#pragma GCC unroll 15
    for (int i = 0; i < TABLE_SIZE - 1; i++)
        level += (lanes)((position > levels->thresholds[i]) & (lane_mask)levels->rises[i]);
    return level;
}

/* Least squares for fixed levels. The minimum makes up for the rounding of the scale. */
static inline struct line_fit refit(const struct level_sums *s, struct line line,
                                    const struct line_store *store, bool has_min) {
    lanes mean_q = has_min ? ratio(s->q, s->one) : splat(0);
    lanes spread = s->qq - mean_q * s->q;
    lanes ideal = ratio(s->qr - mean_q * s->r, choose(spread > s->qq * 1e-6f, spread, splat(0)));
    struct line_fit fit = {.line = {nearest_stored(&store->scale, line.scale + ideal), line.min}};
    lanes ds = fit.line.scale - line.scale;
    fit.error = s->rr + ds * (ds * s->qq - 2 * s->qr);
    if (has_min) {
        lanes rest = s->r - ds * s->q;
        fit.line.min = nearest_stored(&store->min, line.min + ratio(rest, s->one));
        lanes dm = fit.line.min - line.min;
        fit.error += dm * (dm * s->one - 2 * rest);
    }
    return fit;
}

/* How far past an end level try `index` goes. The first goes just to it. */
static inline float overshoot(const struct encoding *encoding, int index, float stride) {
    float turns = (float)index * stride, range = encoding->inside + encoding->outside;
    float past = (turns - (float)(int)turns) * range;
    return past > encoding->outside ? past - range : past;
}

static inline struct line starting_line(const struct value_group *group, int index,
                                        const struct line_store *store) {
    const struct encoding *encoding = group->encoding;
    if (group->has_min) {
        float below = overshoot(encoding, index, SQUARE_STRIDE_X);
        float above = overshoot(encoding, index, SQUARE_STRIDE_Y);
        lanes scale = (group->highest - group->lowest) * (1 / (encoding->high + below + above));
        scale = stored_at_least(&store->scale, scale);
        lanes middle = (group->highest + group->lowest) * 0.5f;
        lanes min = middle - scale * (0.5f * (encoding->high + above - below));
        return (struct line){scale, nearest_stored(&store->min, min)};
    }
    /* Levels reach further below zero than above, so the scale's sign is worth choosing. */
    lanes extreme = choose(group->highest > -group->lowest, group->highest, group->lowest);
    bool flipped = index % 4 == 3;
    float past = overshoot(encoding, index, LINE_STRIDE);
    lanes scale = extreme * (1 / (flipped ? encoding->high + past : encoding->low - past));
    if (store->scale.format.low == 0)
        scale = magnitude(scale);
    return (struct line){.scale = stored_at_least(&store->scale, scale)};
}

#endif
