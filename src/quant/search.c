/* Finds the scales and levels with the least weighted squared error. Each lane is one block.
 *
 * A try rounds a group's values to the levels of some line, scale * level + min, and then moves
 * the line to the storable one that fits those levels best. The best of many tries is kept. */
#include "quant/lane_blocks.h"

#include <float.h>

#ifndef SEARCH_FUNCTION
#define SEARCH_FUNCTION search_portable
#endif

static inline __attribute__((always_inline)) struct level_sums
sum_group(const struct value_group *group, struct line line, bool has_min, bool is_table) {
    struct level_sums sums = {.one = group->total_weight};
    lanes per_scale = ratio(splat(1), line.scale);
    for (int i = 0; i < group->size; i++) {
        lanes value = has_min ? group->values[i] - line.min : group->values[i];
        lanes q = nearest_level(group->levels, is_table, value * per_scale),
              r = value - q * line.scale;
        lanes wq = group->weights[i] * q, wr = group->weights[i] * r;
        sums.qq += wq * q;
        sums.qr += wq * r;
        sums.rr += wr * r;
        if (has_min) {
            sums.q += wq;
            sums.r += wr;
        }
    }
    return sums;
}

/* Rounds the group to the line's levels. Nearly all the time goes here. */
static struct level_sums measure(const struct value_group *group, struct line line) {
    if (group->levels->is_table)
        return sum_group(group, line, false, true);
    return group->has_min ? sum_group(group, line, true, false)
                          : sum_group(group, line, false, false);
}

__attribute__((flatten)) static void try_line(const struct value_group *group, struct line line,
                                              const struct line_store *store,
                                              struct line_fit *best) {
    struct level_sums sums = measure(group, line);
    struct line_fit fit = refit(&sums, line, store, group->has_min);
    lane_mask better = fit.error < best->error;
    best->line.scale = choose(better, fit.line.scale, best->line.scale);
    best->line.min = choose(better, fit.line.min, best->line.min);
    best->error = choose(better, fit.error, best->error);
}

static struct line stored_line(const struct line_store *store, struct line line) {
    return (struct line){nearest_stored(&store->scale, line.scale),
                         nearest_stored(&store->min, line.min)};
}

/* `hint` may be NULL. */
static struct line search_group(const struct value_group *group, int tries,
                                const struct line_store *store, const struct line *hint) {
    struct line_fit best = {.error = splat(FLT_MAX)};
    if (hint)
        try_line(group, stored_line(store, *hint), store, &best);
    for (int index = 0; index < tries; index++)
        try_line(group, starting_line(group, index, store), store, &best);
    /* A line that has moved may round some values to better levels. */
    try_line(group, best.line, store, &best);
    return best.line;
}

/* LANES blocks, transposed. */
struct search_tile {
    const struct encoding *encoding;
    const struct weight_type *type;
    int group_count;
    struct levels levels;
    struct value_group groups[MAX_BLOCK_GROUPS];
    struct line block;                       /* the result: the block's scale and minimum, */
    struct line multiples[MAX_BLOCK_GROUPS]; /* and each group's as multiples of those */
    struct lane_blocks loaded;
};

static struct line group_line(const struct search_tile *tile, int g) {
    return (struct line){tile->block.scale * tile->multiples[g].scale,
                         tile->block.min * tile->multiples[g].min};
}

/* The block's scale and minimum are one more line, with levels of multiple * level. */
static struct line_fit refit_block(struct search_tile *tile, const struct line_store *store) {
    struct level_sums total = {0};
    for (int g = 0; g < tile->group_count; g++) {
        struct level_sums sums = measure(&tile->groups[g], group_line(tile, g));
        lanes s = tile->multiples[g].scale, m = tile->multiples[g].min;
        total.one += m * m * sums.one;
        total.q += s * m * sums.q;
        total.qq += s * s * sums.qq;
        total.r += m * sums.r;
        total.qr += s * sums.qr;
        total.rr += sums.rr;
    }
    return refit(&total, tile->block, store, tile->type->has_mins);
}

/* Finds each group's line as if any could be stored. The largest decide the block's scale and
 * minimum, and then each group searches again among the multiples of those. */
static void search_groups(struct search_tile *tile, const struct line_store *block_store) {
    const struct encoding *encoding = tile->encoding;
    const struct number_format any_scale = {tile->type->has_mins ? 0 : -1e12f, 1e12f, 0x1p-60f,
                                            0x1p-16f};
    const struct number_format any_min = {-1e12f, 0, 0x1p-60f, 0x1p-16f};
    const struct line_store free_store = {store_of(any_scale, splat(1)),
                                          store_of(any_min, splat(1))};
    struct line extreme = {0}, ideal[MAX_BLOCK_GROUPS];
    for (int g = 0; g < tile->group_count; g++) {
        struct line line = ideal[g] =
            search_group(&tile->groups[g], encoding->tries, &free_store, NULL);
        extreme.scale =
            choose(magnitude(line.scale) > magnitude(extreme.scale), line.scale, extreme.scale);
        extreme.min = lesser(line.min, extreme.min);
    }
    float top = (float)(encoding->group_low < 0 ? encoding->group_low : encoding->group_high);
    tile->block.scale = stored_at_least(&block_store->scale, extreme.scale / top);
    tile->block.min = stored_at_least(&block_store->min, extreme.min / top);

    struct number_format multiple = {(float)encoding->group_low, (float)encoding->group_high, 1, 0};
    struct line_store store = {store_of(multiple, tile->block.scale),
                               store_of(multiple, tile->block.min)};
    for (int g = 0; g < tile->group_count; g++) {
        struct line line = search_group(&tile->groups[g], encoding->tries / 2, &store, &ideal[g]);
        tile->multiples[g].scale = stored_number(&store.scale, line.scale, 0);
        tile->multiples[g].min = stored_number(&store.min, line.min, 0);
    }
    tile->block = refit_block(tile, block_store).line;
}

static void search_tile(struct search_tile *tile) {
    const struct encoding *encoding = tile->encoding;
    lanes unit = splat(encoding->scale_unit);
    struct line_store store = {store_of(encoding->scale, unit), store_of(encoding->scale, unit)};
    if (has_half_scales(tile->type)) {
        tile->block = (struct line){splat(1), splat(0)};
        for (int g = 0; g < tile->group_count; g++)
            tile->multiples[g] = search_group(&tile->groups[g], encoding->tries, &store, NULL);
    } else if (tile->group_count > 1) {
        search_groups(tile, &store);
    } else {
        tile->block = search_group(&tile->groups[0], encoding->tries, &store, NULL);
        tile->multiples[0] = (struct line){splat(1), splat(1)};
    }
}

static void describe_group(struct search_tile *tile, int g) {
    int size = tile->type->block_values / tile->group_count;
    struct value_group *group = &tile->groups[g];
    *group = (struct value_group){.encoding = tile->encoding,
                                  .levels = &tile->levels,
                                  .size = size,
                                  .has_min = tile->type->has_mins,
                                  .values = tile->loaded.values + g * size,
                                  .weights = tile->loaded.weights + g * size,
                                  .total_weight = splat(0)};
    group->lowest = group->highest = group->values[0];
    for (int i = 0; i < size; i++) {
        group->lowest = lesser(group->lowest, group->values[i]);
        group->highest = greater(group->highest, group->values[i]);
        group->total_weight += group->weights[i];
    }
    if (tile->group_count > 1) /* a group's minimum cannot be positive */
        group->lowest = lesser(group->lowest, splat(0));
}

static void store_tile(const struct search_tile *tile, size_t blocks, uint8_t *bytes) {
    struct unpacked_block out[LANES];
    for (int g = 0; g < tile->group_count; g++) {
        const struct value_group *group = &tile->groups[g];
        struct line line = group_line(tile, g);
        lanes per_scale = ratio(splat(1), line.scale);
        for (int i = 0; i < group->size; i++) {
            lanes level = nearest_level(&tile->levels, tile->levels.is_table,
                                        (group->values[i] - line.min) * per_scale);
            lane_mask whole = __builtin_convertvector(level, lane_mask);
            for (size_t lane = 0; lane < LANES; lane++)
                out[lane].values[g * group->size + i] = (int8_t)whole[lane];
        }
        for (size_t lane = 0; lane < LANES; lane++) {
            if (has_half_scales(tile->type))
                out[lane].half_scales[g] = tile->multiples[g].scale[lane];
            else
                out[lane].group_scales[g] = (int8_t)tile->multiples[g].scale[lane];
            out[lane].group_mins[g] = (int8_t)tile->multiples[g].min[lane];
        }
    }
    for (size_t lane = 0; lane < blocks; lane++) {
        out[lane].scale = tile->block.scale[lane];
        out[lane].min_scale = tile->block.min[lane];
        tile->encoding->pack(&out[lane], bytes + lane * tile->type->block_bytes);
    }
}

void SEARCH_FUNCTION(const struct weight_type *type, const struct encoding *encoding,
                     const float *values, const float *importance, size_t count, uint8_t *blocks) {
    int group_count = has_one_scale(type, encoding) ? 1 : type->block_values / type->group_values;
    struct search_tile tile = {.encoding = encoding, .type = type, .group_count = group_count};
    prepare_levels(encoding, &tile.levels);
    for (size_t done = 0; done < count; done += (size_t)LANES * type->block_values) {
        size_t left = (count - done) / type->block_values, taken = left < LANES ? left : LANES;
        load_blocks(&tile.loaded, values + done, importance ? importance + done : NULL, taken,
                    type->block_values);
        for (int g = 0; g < tile.group_count; g++)
            describe_group(&tile, g);
        search_tile(&tile);
        store_tile(&tile, taken, blocks + type_bytes(type, done));
    }
}
