/* Encodes the types that have a grid, with or without error feedback. Each lane is one block. */
#include "quant/feedback.h"
#include "quant/lane_blocks.h"
#include "quant/nearest_point.h"

#include <string.h>

#ifndef SEARCH_GRID_FUNCTION
#define SEARCH_GRID_FUNCTION search_grid_portable
#define ROUND_GRID_FUNCTION round_grid_group_portable
#endif

#define FARTHEST_POSITION 1e4f
#define FREE_SCALE_TRIES 3
/* A block's scale is tried at these multiples of the one that just reaches its largest group's. */
#define BLOCK_SCALE_TRIES 24
#define FIRST_BLOCK_SCALE 0.9f
#define BLOCK_SCALE_STEP 0.0125f

struct grid_group {
    const struct grid *grid;
    int size;
    const lanes *targets;
    const lanes *weights;          /* by which points are chosen */
    const struct group_task *task; /* its feedback and cost, or NULL for none */
};

struct grid_fit {
    lanes cost, multiple;
    lanes levels[MAX_GROUP_VALUES];
};

/* The sum of feedback[k][j] x errors[j], for j from `first` up to `end`. */
static lanes fed_back(const struct group_task *task, int k, const lanes *errors, int first,
                      int end) {
    lanes sum = splat(0);
    for (int j = first; task && j < end; j++)
        sum += task->feedback[k][j] * errors[j];
    return sum;
}

/* Rounds a group at one scale, and returns the cost. Each span aims at the values that would leave
 * it with no cost, given the errors before it. */
static lanes round_at(const struct grid_group *group, lanes scale, float shift, lanes *levels) {
    const struct group_task *task = group->task;
    lanes errors[MAX_GROUP_VALUES], carried[MAX_GROUP_VALUES], moves[MAX_GROUP_VALUES];
    lanes per_scale = ratio(splat(1), scale), cost = splat(0);
    for (int first = 0, span = grid_span(group->grid); first < group->size; first += span) {
        lanes positions[OCTET] = {0};
        for (int k = first; k < first + span; k++) {
            carried[k] = fed_back(task, k, errors, 0, first);
            moves[k] = carried[k] - fed_back(task, k, moves, first, k);
            positions[k - first] = clamp((group->targets[k] + moves[k]) * per_scale,
                                         -FARTHEST_POSITION, FARTHEST_POSITION);
        }
        nearest_point(group->grid, positions, group->weights + first, shift, levels + first);
        for (int k = first; k < first + span; k++) {
            errors[k] = group->targets[k] - scale * levels[k];
            lanes felt = errors[k] + carried[k] + fed_back(task, k, errors, first, k);
            cost += (task ? splat(task->weights[k]) : group->weights[k]) * felt * felt;
        }
    }
    return cost;
}

/* Gives each term of the task's cost its unsquared error, and returns the cost. */
static lanes feel_errors(const struct grid_group *group, lanes scale, const lanes *levels,
                         lanes *felt) {
    lanes errors[MAX_GROUP_VALUES], cost = splat(0);
    for (int k = 0; k < group->size; k++) {
        errors[k] = group->targets[k] - scale * levels[k];
        felt[k] = errors[k] + fed_back(group->task, k, errors, 0, k);
        cost += group->task->weights[k] * felt[k] * felt[k];
    }
    return cost;
}

/* How much a value's error counts in the terms of the cost up to `end`, if there is no other. */
static float lone_weight(const struct group_task *task, int j, int end) {
    float weight = task->weights[j];
    for (int k = j + 1; k < end; k++)
        weight += task->weights[k] * task->feedback[k][j] * task->feedback[k][j];
    return weight;
}

/* Chooses each span again, now that all the errors are known. Each value aims at where it would
 * cost least if no other moved, and the result is kept where the exact cost falls. */
static void reconsider(const struct grid_group *group, lanes scale, float shift,
                       struct grid_fit *fit) {
    const struct group_task *task = group->task;
    lanes per_scale = ratio(splat(1), scale), felt[MAX_GROUP_VALUES];
    for (int first = 0, span = grid_span(group->grid); first < group->size; first += span) {
        lanes positions[OCTET] = {0}, weights[OCTET] = {0}, before[OCTET];
        feel_errors(group, scale, fit->levels, felt);
        for (int i = 0, j = first; i < span; i++, j++) {
            lanes pull = task->weights[j] * felt[j];
            for (int k = j + 1; k < group->size; k++)
                pull += task->weights[k] * task->feedback[k][j] * felt[k];
            weights[i] = splat(lone_weight(task, j, group->size));
            before[i] = fit->levels[j];
            positions[i] = clamp(before[i] + pull / weights[i] * per_scale, -FARTHEST_POSITION,
                                 FARTHEST_POSITION);
        }
        nearest_point(group->grid, positions, weights, shift, fit->levels + first);
        lanes cost = feel_errors(group, scale, fit->levels, felt);
        for (int i = 0; i < span; i++)
            fit->levels[first + i] = choose(cost < fit->cost, fit->levels[first + i], before[i]);
        fit->cost = lesser(cost, fit->cost);
    }
}

static lanes nearest_odd(lanes value, int high) {
    return round_to(clamp(value, 1, (float)high) - 1, splat(2)) + 1;
}

/* Tries the `count` odd multiples of the block's scale that are nearest to `wanted`. */
static void try_multiples(const struct grid_group *group, lanes block_scale, lanes wanted,
                          int count, struct grid_fit *best) {
    int shifts = group->grid->extra == GROUP_SHIFT ? 2 : 1, reach = count - 1;
    lanes lowest = nearest_odd(ratio(wanted, block_scale) - (float)reach,
                               encoding_of(group->grid->id)->group_high - 2 * reach);
    for (int index = 0; index < count * shifts; index++) {
        int step = index / shifts;
        struct grid_fit other, *fit = index ? &other : best;
        fit->multiple = lowest + (float)(2 * step);
        float shift = index % 2 ? -1 : 1;
        fit->cost = round_at(group, block_scale * fit->multiple, shift, fit->levels);
        if (group->task)
            reconsider(group, block_scale * fit->multiple, shift, fit);
        lane_mask better = fit->cost < best->cost;
        best->cost = choose(better, fit->cost, best->cost);
        best->multiple = choose(better, fit->multiple, best->multiple);
        for (int i = 0; i < group->size; i++)
            best->levels[i] = choose(better, fit->levels[i], best->levels[i]);
    }
}

static void store_group(const struct grid_fit *fit, int size, size_t group, size_t lane,
                        struct unpacked_block *block) {
    block->group_scales[group] = (int8_t)fit->multiple[lane];
    for (int i = 0; i < size; i++)
        block->values[group * (size_t)size + (size_t)i] = (int8_t)fit->levels[i][lane];
}

/* With its levels fixed, a group's cost is cost + stiffness x (its scale - scale)^2. */
struct scale_fit {
    lanes scale, stiffness, cost;
};

static struct scale_fit fit_scale(const struct grid_group *group, const lanes *levels) {
    lanes qq = splat(0), qt = splat(0), cost = splat(0);
    for (int i = 0; i < group->size; i++) {
        qq += group->weights[i] * levels[i] * levels[i];
        qt += group->weights[i] * levels[i] * group->targets[i];
    }
    lanes scale = greater(ratio(qt, qq), splat(0));
    for (int i = 0; i < group->size; i++) {
        lanes error = group->targets[i] - scale * levels[i];
        cost += group->weights[i] * error * error;
    }
    return (struct scale_fit){scale, qq, cost};
}

/* A good scale for the group, as if any could be stored. */
static struct scale_fit free_scale(const struct grid_group *group,
                                   const struct encoding *encoding) {
    lanes extreme = splat(0), levels[MAX_GROUP_VALUES];
    for (int i = 0; i < group->size; i++)
        extreme = greater(extreme, magnitude(group->targets[i]));
    struct scale_fit best = {.cost = splat(FLT_MAX)};
    for (int index = 0; index < FREE_SCALE_TRIES; index++) {
        float along = (float)index / (FREE_SCALE_TRIES - 1);
        float past = along * (encoding->inside + encoding->outside) - encoding->inside;
        round_at(group, extreme / ((float)encoding->high + past), index % 2 ? -1 : 1, levels);
        struct scale_fit fit = fit_scale(group, levels);
        lane_mask better = fit.cost < best.cost;
        best = (struct scale_fit){choose(better, fit.scale, best.scale),
                                  choose(better, fit.stiffness, best.stiffness),
                                  lesser(fit.cost, best.cost)};
    }
    return best;
}

static lanes stored_scale(const struct encoding *encoding, lanes scale) {
    struct number_store store = store_of(encoding->scale, splat(encoding->scale_unit));
    return nearest_stored(&store, scale);
}

/* The scale whose multiples come nearest to those that the groups want. */
static lanes choose_block_scale(const struct encoding *encoding, const struct scale_fit *wanted,
                                int group_count) {
    lanes largest = splat(0), best = splat(0), least = splat(FLT_MAX);
    for (int g = 0; g < group_count; g++)
        largest = greater(largest, wanted[g].scale);
    for (int index = 0; index < BLOCK_SCALE_TRIES; index++) {
        float factor =
            (FIRST_BLOCK_SCALE + BLOCK_SCALE_STEP * (float)index) / (float)encoding->group_high;
        lanes scale = stored_scale(encoding, largest * factor), cost = splat(0);
        scale = greater(scale, splat(encoding->scale.finest * encoding->scale_unit));
        for (int g = 0; g < group_count; g++) {
            lanes multiple = nearest_odd(wanted[g].scale / scale, encoding->group_high);
            lanes miss = scale * multiple - wanted[g].scale;
            cost += wanted[g].stiffness * miss * miss;
        }
        best = choose((cost < least) | (best == 0), scale, best);
        least = lesser(cost, least);
    }
    return best;
}

static struct grid_group group_of(const struct weight_type *type, const struct lane_blocks *blocks,
                                  int g) {
    return (struct grid_group){.grid = grid_of(type->id),
                               .size = type->group_values,
                               .targets = blocks->values + g * type->group_values,
                               .weights = blocks->weights + g * type->group_values};
}

/* The groups' free scales decide the block's. Each group then searches the multiples near its own,
 * and the block's scale is fitted to the result. */
static void search_blocks(const struct weight_type *type, const struct encoding *encoding,
                          const struct lane_blocks *blocks, struct unpacked_block *out) {
    int group_count = type->block_values / type->group_values;
    struct scale_fit wanted[MAX_BLOCK_GROUPS];
    for (int g = 0; g < group_count; g++) {
        struct grid_group group = group_of(type, blocks, g);
        wanted[g] = free_scale(&group, encoding);
    }
    lanes scale = choose_block_scale(encoding, wanted, group_count);
    lanes qq = splat(0), qt = splat(0);
    for (int g = 0; g < group_count; g++) {
        struct grid_group group = group_of(type, blocks, g);
        struct grid_fit fit = {0};
        try_multiples(&group, scale, wanted[g].scale, encoding->tries, &fit);
        struct scale_fit own = fit_scale(&group, fit.levels);
        qq += own.stiffness * fit.multiple * fit.multiple;
        qt += own.stiffness * fit.multiple * own.scale;
        for (size_t lane = 0; lane < LANES; lane++)
            store_group(&fit, group.size, (size_t)g, lane, &out[lane]);
    }
    scale = stored_scale(encoding, ratio(qt, qq));
    for (size_t lane = 0; lane < LANES; lane++)
        out[lane].scale = scale[lane];
}

void SEARCH_GRID_FUNCTION(const struct weight_type *type, const struct encoding *encoding,
                          const float *values, const float *importance, size_t count,
                          uint8_t *blocks) {
    for (size_t done = 0; done < count; done += (size_t)LANES * type->block_values) {
        size_t left = (count - done) / type->block_values, taken = left < LANES ? left : LANES;
        struct lane_blocks loaded;
        struct unpacked_block out[LANES];
        load_blocks(&loaded, values + done, importance ? importance + done : NULL, taken,
                    type->block_values);
        search_blocks(type, encoding, &loaded, out);
        for (size_t lane = 0; lane < taken; lane++, blocks += type->block_bytes)
            encoding->pack(&out[lane], blocks);
    }
}

/* The scale at which the group's present levels would be as large as its targets. */
static lanes scale_for_targets(const struct grid_group *group, size_t first_row) {
    const struct group_task *task = group->task;
    lanes targets = splat(0), levels = splat(0);
    for (int k = 0; k < group->size; k++) {
        size_t place = task->group * (size_t)group->size + (size_t)k;
        lanes level = splat(0);
        for (size_t lane = 0; lane < LANES; lane++)
            level[lane] = task->blocks[first_row + lane]->values[place];
        targets += group->weights[k] * magnitude(group->targets[k]);
        levels += group->weights[k] * magnitude(level);
    }
    return ratio(targets, levels);
}

/* More would lower a trained model's cost by under 0.5%. */
static int feedback_tries(const struct grid *grid) {
    return grid_has_shift(grid) ? 5 : grid->point_values == OCTET ? 9 : 7;
}

void ROUND_GRID_FUNCTION(struct group_task *task) {
    lanes targets[MAX_GROUP_VALUES], weights[MAX_GROUP_VALUES];
    const struct grid_group group = {.grid = grid_of(task->type->id),
                                     .size = task->type->group_values,
                                     .targets = targets,
                                     .weights = weights,
                                     .task = task};
    int span = grid_span(group.grid), tries = feedback_tries(group.grid);
    for (int k = 0; k < group.size; k++)
        weights[k] = splat(lone_weight(task, k, (k / span + 1) * span));
    for (size_t row = 0; row < FEEDBACK_ROWS; row += LANES) {
        lanes scale = splat(0);
        for (size_t lane = 0; lane < LANES; lane++)
            scale[lane] = task->blocks[row + lane]->scale;
        for (int k = 0; k < group.size; k++)
            memcpy(&targets[k], &task->targets[k][row], sizeof(lanes));
        struct grid_fit fit = {0};
        try_multiples(&group, scale, scale_for_targets(&group, row), tries, &fit);
        for (int k = 0; k < group.size; k++) {
            lanes rounded = scale * fit.multiple * fit.levels[k];
            memcpy(&task->rounded[k][row], &rounded, sizeof rounded);
        }
        for (size_t lane = 0; lane < LANES; lane++)
            store_group(&fit, group.size, task->group, lane, task->blocks[row + lane]);
    }
}
