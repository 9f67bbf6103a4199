/* Rounding with error feedback: each value's error moves the values that are yet to be rounded. */
#ifndef QUERN_QUANT_FEEDBACK_H
#define QUERN_QUANT_FEEDBACK_H

#include "quant/block_format.h"

#define FEEDBACK_ROWS 16
#define MAX_GROUP_VALUES 32

/* One group of a block, in FEEDBACK_ROWS rows of a matrix. Its values are numbered in the order of
 * rounding. With e = target - rounded value, the cost of a row is the sum over k of
 *     weights[k] x (e[k] + the sum over j < k of feedback[k][j] x e[j])^2. */
struct group_task {
    const struct weight_type *type;
    size_t group; /* its number in the block */
    /* Each value's place in the group. If the type has points of a grid, this is 0, 1, 2... */
    const uint8_t *places;
    float weights[MAX_GROUP_VALUES]; /* positive, and at most 1 */
    float feedback[MAX_GROUP_VALUES][MAX_GROUP_VALUES];
    float targets[MAX_GROUP_VALUES][FEEDBACK_ROWS];
    /* Each row's block, which starts as type_encode made it of similar values. Rounding replaces
     * the group's values and its own scale and minimum, and keeps what it shares with others. */
    struct unpacked_block *blocks[FEEDBACK_ROWS];
    float rounded[MAX_GROUP_VALUES][FEEDBACK_ROWS]; /* gets what the values now stand for */
};

/* Whether the type stores several values as one point of a grid. */
bool type_has_grid(const struct weight_type *type);
/* For any quantized type that is writable. The result is the same on every host, and in each row
 * depends on that row alone. */
void type_round_group(struct group_task *task);

/* For src/quant alone: one source, built for each instruction set. */
typedef void group_rounder(struct group_task *task);
group_rounder round_level_group_portable, round_level_group_avx2, round_level_group_avx512;
group_rounder round_grid_group_portable, round_grid_group_avx2, round_grid_group_avx512;

#endif
