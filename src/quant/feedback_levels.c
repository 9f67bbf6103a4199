/* Error feedback for the types that store each value as a level. Each lane is one row.
 *
 * Feedback changes which line suits a group best, so every try rounds the group with it. With F the
 * task's feedback plus the identity, the cost is that of fitting F x targets by F x levels and
 * F x ones, and so a try can be refitted as it is without feedback. */
#include "quant/feedback.h"

#include "quant/lines.h"

#include <float.h>
#include <string.h>

#ifndef ROUND_LEVELS_FUNCTION
#define ROUND_LEVELS_FUNCTION round_level_group_portable
#endif

/* Rounding is a chain of dependent steps, so several tries run side by side. */
#define TRIES_AT_ONCE 4

/* Calibration takes far longer than this search, so it makes more tries than plain encoding. */
#define EFFORT 3

struct fed_group {
    const struct group_task *task;
    struct value_group group;
    struct line_store store;
    lanes targets[MAX_GROUP_VALUES]; /* these two are multiplied by F */
    float ones[MAX_GROUP_VALUES];
};

struct best_try {
    struct line_fit fit;
    lanes levels[MAX_GROUP_VALUES];
};

static inline __attribute__((always_inline)) void
round_to_lines(const struct fed_group *fed, const struct line *lines, bool has_min, bool is_table,
               lanes levels[][TRIES_AT_ONCE], struct level_sums *sums) {
    lanes per_scale[TRIES_AT_ONCE];
    for (int t = 0; t < TRIES_AT_ONCE; t++) {
        per_scale[t] = ratio(splat(1), lines[t].scale);
        sums[t] = (struct level_sums){.one = fed->group.total_weight};
    }
    for (int k = 0; k < fed->group.size; k++) {
        lanes earlier[TRIES_AT_ONCE] = {{0}};
        for (int j = 0; j < k; j++) {
#pragma GCC unroll 4
            for (int t = 0; t < TRIES_AT_ONCE; t++)
                earlier[t] += levels[j][t] * fed->task->feedback[k][j];
        }
#pragma GCC unroll 4
        for (int t = 0; t < TRIES_AT_ONCE; t++) {
            lanes value = has_min ? fed->targets[k] - lines[t].min * fed->ones[k] : fed->targets[k];
            levels[k][t] =
                nearest_level(fed->group.levels, is_table, value * per_scale[t] - earlier[t]);
            lanes q = levels[k][t] + earlier[t], r = value - q * lines[t].scale;
            lanes wq = q * fed->task->weights[k], wr = r * fed->task->weights[k];
            sums[t].qq += wq * q;
            sums[t].qr += wq * r;
            sums[t].rr += wr * r;
            if (has_min) {
                sums[t].q += wq * fed->ones[k];
                sums[t].r += wr * fed->ones[k];
            }
        }
    }
}

__attribute__((flatten)) static void try_lines(const struct fed_group *fed,
                                               const struct line *lines, struct best_try *best) {
    lanes levels[MAX_GROUP_VALUES][TRIES_AT_ONCE];
    struct level_sums sums[TRIES_AT_ONCE];
    if (fed->group.levels->is_table)
        round_to_lines(fed, lines, false, true, levels, sums);
    else if (fed->group.has_min)
        round_to_lines(fed, lines, true, false, levels, sums);
    else
        round_to_lines(fed, lines, false, false, levels, sums);
    for (int t = 0; t < TRIES_AT_ONCE; t++) {
        struct line_fit fit = refit(&sums[t], lines[t], &fed->store, fed->group.has_min);
        lane_mask better = fit.error < best->fit.error;
        best->fit.line.scale = choose(better, fit.line.scale, best->fit.line.scale);
        best->fit.line.min = choose(better, fit.line.min, best->fit.line.min);
        best->fit.error = choose(better, fit.error, best->fit.error);
        for (int k = 0; k < fed->group.size; k++)
            best->levels[k] = choose(better, levels[k][t], best->levels[k]);
    }
}

static void load_group(struct fed_group *fed, size_t first_row) {
    const struct group_task *task = fed->task;
    struct value_group *group = &fed->group;
    lanes values[MAX_GROUP_VALUES];
    group->lowest = splat(FLT_MAX), group->highest = splat(-FLT_MAX);
    for (int k = 0; k < group->size; k++) {
        memcpy(&values[k], &task->targets[k][first_row], sizeof(lanes));
        values[k] = clamp(values[k], -LARGEST_VALUE, LARGEST_VALUE);
        values[k] = choose(magnitude(values[k]) < SMALLEST_VALUE, splat(0), values[k]);
        group->lowest = lesser(group->lowest, values[k]);
        group->highest = greater(group->highest, values[k]);
        fed->targets[k] = values[k];
        fed->ones[k] = 1;
        for (int j = 0; j < k; j++) {
            fed->targets[k] += values[j] * task->feedback[k][j];
            fed->ones[k] += task->feedback[k][j];
        }
        group->total_weight += task->weights[k] * fed->ones[k] * fed->ones[k];
    }
}

/* Says what lines can be stored, and returns the one that the group has now. */
static struct line describe_store(struct fed_group *fed, size_t first_row, bool has_multiples) {
    const struct encoding *encoding = fed->group.encoding;
    struct line block = {0}, multiples = {0};
    for (size_t lane = 0; lane < LANES; lane++) {
        const struct unpacked_block *own = fed->task->blocks[first_row + lane];
        block.scale[lane] =
            has_half_scales(fed->task->type) ? own->half_scales[fed->task->group] : own->scale;
        multiples.scale[lane] = own->group_scales[fed->task->group];
        block.min[lane] = fed->group.has_min ? own->min_scale : 0;
        multiples.min[lane] = fed->group.has_min ? (float)own->group_mins[fed->task->group] : 0;
    }
    if (has_multiples) {
        struct number_format whole = {(float)encoding->group_low, (float)encoding->group_high, 1,
                                      0};
        if (has_one_scale(fed->task->type, encoding))
            whole.low = whole.high = 1;
        fed->store = (struct line_store){store_of(whole, block.scale), store_of(whole, block.min)};
        fed->group.lowest = lesser(fed->group.lowest, splat(0));
    } else {
        fed->store.scale = fed->store.min = store_of(encoding->scale, splat(encoding->scale_unit));
    }
    return (struct line){block.scale * multiples.scale, block.min * multiples.min};
}

static void store_group(struct group_task *task, const struct fed_group *fed,
                        const struct best_try *best, size_t first_row, bool has_multiples) {
    struct line line = best->fit.line;
    struct line multiples = {stored_number(&fed->store.scale, line.scale, 0),
                             stored_number(&fed->store.min, line.min, 0)};
    for (size_t lane = 0; lane < LANES; lane++) {
        struct unpacked_block *block = task->blocks[first_row + lane];
        if (has_multiples) {
            block->group_scales[task->group] = (int8_t)multiples.scale[lane];
            block->group_mins[task->group] = (int8_t)multiples.min[lane];
        } else if (has_half_scales(task->type)) {
            block->half_scales[task->group] = line.scale[lane];
        } else {
            block->scale = line.scale[lane];
            block->min_scale = line.min[lane];
        }
        for (int k = 0; k < fed->group.size; k++)
            block->values[task->group * (size_t)fed->group.size + task->places[k]] =
                (int8_t)best->levels[k][lane];
    }
    for (int k = 0; k < fed->group.size; k++) {
        lanes value = line.scale * best->levels[k] + line.min;
        memcpy(&task->rounded[k][first_row], &value, sizeof value);
    }
}

void ROUND_LEVELS_FUNCTION(struct group_task *task) {
    const struct encoding *encoding = encoding_of(task->type->id);
    bool has_multiples =
        task->type->block_values > task->type->group_values && !has_half_scales(task->type);
    struct levels levels;
    prepare_levels(encoding, &levels);
    for (size_t row = 0; row < FEEDBACK_ROWS; row += LANES) {
        struct fed_group fed = {.task = task,
                                .group = {.encoding = encoding,
                                          .levels = &levels,
                                          .size = task->type->group_values,
                                          .has_min = task->type->has_mins}};
        load_group(&fed, row);
        struct best_try best = {
            .fit = {.line = describe_store(&fed, row, has_multiples), .error = splat(FLT_MAX)}};
        int tries = encoding->tries * EFFORT * (task->type->has_mins ? 2 : 1);
        if (has_multiples && has_one_scale(task->type, encoding))
            tries = 1;
        for (int first = 0; first < tries; first += TRIES_AT_ONCE - 1) {
            /* A line that has moved may round some values to better levels. */
            struct line lines[TRIES_AT_ONCE] = {best.fit.line};
            for (int t = 1; t < TRIES_AT_ONCE; t++)
                lines[t] = starting_line(&fed.group, first + t - 1, &fed.store);
            try_lines(&fed, lines, &best);
        }
        store_group(task, &fed, &best, row, has_multiples);
    }
}
