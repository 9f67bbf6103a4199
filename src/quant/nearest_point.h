/* Finds, in each lane, the point of a grid with the least weighted squared distance from some
 * positions. It tries every point, but cheaply: a point's cost is the sum of its halves' costs, and
 * there are few different halves. For grid_search.c alone. */
#ifndef QUERN_QUANT_NEAREST_POINT_H
#define QUERN_QUANT_NEAREST_POINT_H

#include "quant/grids.h"
#include "quant/lanes.h"

#include <float.h>

#define MAX_QUARTER_CODES 9
/* A half's cost has its code in these bits, so that the least of several says whose it is. */
#define CODE_BITS 127
#define LEAST_COST 1e-30f /* keeps such a cost from being subnormal */

/* Inlined where a grid's shape is a constant, the loops below are unrolled. */
#define SPECIALISED static inline __attribute__((always_inline))

struct point_shape {
    int values, levels;
    bool has_parity;
};

/* By code, as the positions' signs are, and with the sign that matters least turned. */
struct half_costs {
    lanes plain[MAX_HALF_CODES], turned[MAX_HALF_CODES];
};

struct point_choice {
    lanes cost, first_half, last_half;
};

static inline lanes with_code(lanes cost, int code) {
    return (lanes)(((lane_mask)cost & ~CODE_BITS) | code);
}

/* What it costs to give a value of this level the wrong sign. */
static inline lanes turning_cost(lanes position, lanes weight, lanes level) {
    return 4 * weight * position * level;
}

/* A value's costs count from that of its best level, so that they do not drown lighter values'. */
SPECIALISED void cost_value(const struct grid *grid, struct point_shape shape, lanes position,
                            lanes weight, lanes *costs, lanes *turns) {
    lanes least = splat(FLT_MAX);
    for (int l = 0; l < shape.levels; l++) {
        lanes level = splat(grid->levels[l]);
        costs[l] = weight * level * (level - 2 * position);
        turns[l] = turning_cost(position, weight, level);
        least = lesser(least, costs[l]);
    }
    for (int l = 0; l < shape.levels; l++)
        costs[l] = costs[l] - least + LEAST_COST;
}

/* Returns the number of codes. */
SPECIALISED int cost_quarter(const struct grid *grid, struct point_shape shape,
                             const lanes *positions, const lanes *weights, lanes *costs,
                             lanes *turns) {
    if (shape.values < OCTET) {
        cost_value(grid, shape, positions[0], weights[0], costs, turns);
        return shape.levels;
    }
    lanes own_costs[2][MAX_GRID_LEVELS], own_turns[2][MAX_GRID_LEVELS];
    for (int i = 0; i < 2; i++)
        cost_value(grid, shape, positions[i], weights[i], own_costs[i], own_turns[i]);
    for (int high = 0, code = 0; high < shape.levels; high++)
        for (int low = 0; low < shape.levels; low++, code++) {
            costs[code] = own_costs[0][low] + own_costs[1][high];
            turns[code] = lesser(own_turns[0][low], own_turns[1][high]);
        }
    return shape.levels * shape.levels;
}

/* Turning a sign costs nothing but in the lanes that `must_turn`. */
SPECIALISED void cost_half(const struct grid *grid, struct point_shape shape,
                           const lanes *positions, const lanes *weights, lane_mask must_turn,
                           struct half_costs *out) {
    lanes costs[2][MAX_QUARTER_CODES], turns[2][MAX_QUARTER_CODES];
    int quarter = shape.values / 4;
    int count = cost_quarter(grid, shape, positions, weights, costs[0], turns[0]);
    cost_quarter(grid, shape, positions + quarter, weights + quarter, costs[1], turns[1]);
    for (int high = 0, code = 0; high < count; high++) {
        lanes high_turn = (lanes)((lane_mask)turns[1][high] & must_turn);
        for (int low = 0; low < count; low++, code++) {
            lanes cost = costs[0][low] + costs[1][high];
            out->plain[code] = with_code(cost, code);
            if (shape.has_parity)
                out->turned[code] = with_code(cost + lesser(turns[0][low], high_turn), code);
        }
    }
}

static inline struct point_choice better_point(struct point_choice a, struct point_choice b) {
    lane_mask better = b.cost < a.cost;
    return (struct point_choice){lesser(b.cost, a.cost), choose(better, b.first_half, a.first_half),
                                 choose(better, b.last_half, a.last_half)};
}

static inline struct point_choice best_of_bundle(const struct point_bundle *bundle,
                                                 const lanes *firsts, const lanes *lasts) {
    const uint8_t *codes = bundle->first_halves;
    lanes first = lesser(lesser(firsts[codes[0]], firsts[codes[1]]),
                         lesser(firsts[codes[2]], firsts[codes[3]]));
    lanes last = lasts[bundle->last_half];
    return (struct point_choice){first + last, first, last};
}

/* Most of the time goes here. */
static inline struct point_choice best_point(const struct grid *grid, const lanes *firsts,
                                             const lanes *lasts) {
    struct point_choice best = best_of_bundle(grid->bundles, firsts, lasts);
    for (size_t i = 1; i < grid->bundle_count; i++)
        best = better_point(best, best_of_bundle(grid->bundles + i, firsts, lasts));
    return best;
}

static inline struct point_choice best_turned_point(const struct grid *grid,
                                                    const struct half_costs *halves) {
    return better_point(best_point(grid, halves[0].turned, halves[1].plain),
                        best_point(grid, halves[0].plain, halves[1].turned));
}

SPECIALISED void read_half(const struct grid *grid, struct point_shape shape, lanes cost,
                           lanes *levels) {
    lanes code = __builtin_convertvector((lane_mask)cost & CODE_BITS, lanes);
    float base = (float)shape.levels;
    for (int i = 0; i < shape.values / 2; i++) {
        lanes rest = round_to((code - (base - 1) / 2) * (1 / base), splat(1));
        lanes digit = code - rest * base;
        levels[i] = splat(grid->levels[0]);
        for (int l = 1; l < shape.levels; l++)
            levels[i] = choose(digit == (float)l, splat(grid->levels[l]), levels[i]);
        code = rest;
    }
}

/* Takes one point's positions, or an octet's if that has a parity. */
SPECIALISED void find_levels(const struct grid *grid, struct point_shape shape,
                             const lanes *positions, const lanes *weights, lane_mask must_turn,
                             lanes *levels) {
    int half = shape.values / 2, points = shape.has_parity ? OCTET / shape.values : 1;
    struct point_choice plain[2], turned[2];
    for (int p = 0; p < points; p++) {
        struct half_costs halves[2];
        for (int h = 0, first = p * shape.values; h < 2; h++, first += half)
            cost_half(grid, shape, positions + first, weights + first, must_turn, &halves[h]);
        if (!shape.has_parity || points == 2)
            plain[p] = best_point(grid, halves[0].plain, halves[1].plain);
        turned[p] = shape.has_parity ? best_turned_point(grid, halves) : plain[p];
    }
    for (int p = 0; p < points; p++, levels += shape.values) {
        struct point_choice point = turned[p];
        if (points == 2) { /* only one of them has a sign turned */
            lane_mask first_turns = turned[0].cost + plain[1].cost < plain[0].cost + turned[1].cost;
            lane_mask turns = p ? ~first_turns : first_turns;
            point.first_half = choose(turns, point.first_half, plain[p].first_half);
            point.last_half = choose(turns, point.last_half, plain[p].last_half);
        }
        read_half(grid, shape, point.first_half, levels);
        read_half(grid, shape, point.last_half, levels + half);
    }
}

static inline void turn_cheapest(const lanes *sizes, const lanes *weights, lane_mask must_turn,
                                 lanes *levels) {
    lanes least = splat(FLT_MAX), cheapest = splat(0);
    for (int i = 0; i < OCTET; i++) {
        lanes cost = turning_cost(sizes[i], weights[i], levels[i]);
        cheapest = choose(cost < least, splat((float)i), cheapest);
        least = lesser(cost, least);
    }
    for (int i = 0; i < OCTET; i++)
        levels[i] = choose(must_turn & (cheapest == (float)i), -levels[i], levels[i]);
}

SPECIALISED void nearest_signed(const struct grid *grid, struct point_shape shape,
                                const lanes *positions, const lanes *weights, lanes *levels) {
    int count = shape.has_parity ? OCTET : shape.values;
    lanes sizes[OCTET];
    lane_mask is_odd = {0};
    for (int i = 0; i < count; i++) {
        sizes[i] = magnitude(positions[i]);
        is_odd ^= positions[i] < 0;
    }
    find_levels(grid, shape, sizes, weights, is_odd, levels);
    if (shape.has_parity)
        turn_cheapest(sizes, weights, is_odd, levels);
    for (int i = 0; i < count; i++)
        levels[i] = choose(positions[i] < 0, -levels[i], levels[i]);
}

/* Returns the cost. */
static lanes nearest_shifted(const struct grid *grid, const lanes *positions, const lanes *weights,
                             float shift, lanes *levels) {
    lanes moved[OCTET], cost = splat(0);
    for (int i = 0; i < OCTET; i++)
        moved[i] = positions[i] - shift;
    find_levels(grid, (struct point_shape){OCTET, 3, false}, moved, weights, (lane_mask){0},
                levels);
    for (int i = 0; i < OCTET; i++) {
        cost += weights[i] * (moved[i] - levels[i]) * (moved[i] - levels[i]);
        levels[i] += shift;
    }
    return cost;
}

/* How many values must be rounded together. */
static inline int grid_span(const struct grid *grid) {
    return grid->extra == ANY_SIGNS ? grid->point_values : OCTET;
}

/* Rounds a span of positions, which are in the units of the levels. `shift` is the group's, if the
 * grid has one for each group. */
static void nearest_point(const struct grid *grid, const lanes *positions, const lanes *weights,
                          float shift, lanes *levels) {
    if (grid->extra == GROUP_SHIFT) {
        nearest_shifted(grid, positions, weights, shift, levels);
    } else if (grid->extra == OCTET_SHIFT) {
        lanes lower[OCTET], cost = nearest_shifted(grid, positions, weights, 1, levels);
        lane_mask better = nearest_shifted(grid, positions, weights, -1, lower) < cost;
        for (int i = 0; i < OCTET; i++)
            levels[i] = choose(better, lower[i], levels[i]);
    } else if (grid->extra == EVEN_SIGNS && grid->point_values == OCTET) {
        nearest_signed(grid, (struct point_shape){OCTET, 3, true}, positions, weights, levels);
    } else if (grid->point_values == OCTET) {
        nearest_signed(grid, (struct point_shape){OCTET, 3, false}, positions, weights, levels);
    } else if (grid->extra == EVEN_SIGNS) {
        nearest_signed(grid, (struct point_shape){4, 8, true}, positions, weights, levels);
    } else {
        nearest_signed(grid, (struct point_shape){4, 8, false}, positions, weights, levels);
    }
}

#endif
